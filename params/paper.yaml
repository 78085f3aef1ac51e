# The published settings. They are the typed defaults, so nothing else differs.
name: paper
