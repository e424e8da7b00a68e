"""The interface checks that `rotbench check` runs on a plugin's components."""
