"""The sample project and the scripted agent of `loopd demo`."""
