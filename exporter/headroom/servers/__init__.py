"""What is known of each model server.

`known/` has one module per server, `declaration` describes what such a module may say, and `registry` finds
them all. `families/` holds what several servers inherit from one code base.
"""
