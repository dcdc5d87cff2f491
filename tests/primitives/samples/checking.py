from hypothesis import strategies as st

from functrans._src.transforms.debug.checked import VALUE, Site
from tests.primitives.samples.structural import call

SAMPLES = {"checked_call": call(site=st.just(Site("`sin`", "here.py", 1, False)), phase=st.just(VALUE))}
