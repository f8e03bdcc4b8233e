"""Reading and writing clips, which are videos and animations, and the motion between frames."""
