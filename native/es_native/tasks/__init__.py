"""Tasks that the episode loop steps without Python.

The classic control tasks round their observations to float32, as Gymnasium does.
"""
