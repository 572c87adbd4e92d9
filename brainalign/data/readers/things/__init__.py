"""The readers of THINGS-EEG2, THINGS-MEG, THINGS-EEG1 and Alljoined."""
