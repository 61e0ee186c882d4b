import os

# In the environment, so that it reaches the command line in a child process too.
os.environ["IRBRIDGE_VALIDATE"] = "1"
