"""Tables, figures and pages, all made from results."""
