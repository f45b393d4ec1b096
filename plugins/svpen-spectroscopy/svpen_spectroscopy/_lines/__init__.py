"""Line lists: users' files, the built-in list and downloads."""
