"""The `fedssyn_dsprites` benchmark."""
