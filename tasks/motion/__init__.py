"""The `inverse-kinematics` task, on motion capture data."""

from .task import InverseKinematicsTask

COMPONENTS = (InverseKinematicsTask,)
