"""From a bag to a verdict, and to one page that shows the evidence."""
