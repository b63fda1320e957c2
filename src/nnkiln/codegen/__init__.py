"""From a model to C: fusion, the schedule, the memory plan and the emitters."""
