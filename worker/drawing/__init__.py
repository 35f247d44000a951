"""The one-page summary, drawn as a PDF; the Secondary Capture is a picture of that page."""
