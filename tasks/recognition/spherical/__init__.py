"""A spherical CNN and the Fourier transforms on S² and SO(3) that it uses."""
