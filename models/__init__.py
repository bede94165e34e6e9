"""The mathematics of one model a file. Nothing here knows of clients, files or flags."""
