"""Networks that several task families use."""
