from fastload._tools.diagnose import experiment, gpu, machine, stacks, subject
from fastload._tools.diagnose.advice import advise
from fastload._tools.diagnose.api import Diagnosis
from fastload._tools.diagnose.experiment import average
from fastload._tools.diagnose.findings import page_of
from fastload._tools.diagnose.measurements import (
    Batch,
    GpuFacts,
    MachineReading,
    Mark,
    Measurements,
    Phase,
    Profile,
    Setup,
    Spot,
    Usage,
)
from fastload._tools.diagnose.stopwatch import GpuClock, Stopwatch
from fastload._tools.diagnose.subject import subject_of
from fastload._tools.diagnose.verdict import judge
