"""The `fedssyn_dsprites` benchmark. `definition` declares it, and `pipeline` runs it."""
