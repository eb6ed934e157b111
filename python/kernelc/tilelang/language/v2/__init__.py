"""Where earlier releases of TileLang keep the element types."""
