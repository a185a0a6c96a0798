"""Text, HTML, figures, widgets and files, drawn from a Report. Nothing here analyses."""
