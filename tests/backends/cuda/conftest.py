from tests.laws import CUDA

# Without a GPU, the stand-in needs Linux and g++.
collect_ignore_glob = ["standin", *([] if CUDA else ["*"])]
