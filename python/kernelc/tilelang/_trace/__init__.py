"""From a TileLang function to a tree of statements. Nothing here knows the IR, or what can be compiled."""
