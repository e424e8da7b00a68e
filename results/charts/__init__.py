"""Row selection and styling for the functions of `results.figures`."""
