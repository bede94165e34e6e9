"""What all other layers share: specs, settings, jobs, results and their files. No TensorFlow."""
