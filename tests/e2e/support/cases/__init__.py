"""The CASES that run on the emulated GPU as well as on the CPU."""
