"""What `fedgenbench check` tries on a generator."""
