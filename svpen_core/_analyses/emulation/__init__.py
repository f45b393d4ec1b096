"""The emulator on which profiles and posteriors are worked out, and the search for other modes."""
