workspace(name = "fedgenbench")

# The BUILD files state how our own packages depend on each other. Third-party packages come from
# the environment that requirements.lock describes.
