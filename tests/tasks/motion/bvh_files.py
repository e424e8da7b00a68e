"""Small BVH files for tests."""

ARM_BVH = """HIERARCHY
ROOT hip
{
  OFFSET 0 0 0
  CHANNELS 6 Xposition Yposition Zposition Zrotation Xrotation Yrotation
  JOINT upper arm
  {
    OFFSET 70 0 0
    CHANNELS 4 Yrotation Xposition Zrotation Xrotation
    End Site
    {
      OFFSET 0 100 0
    }
  }
}
MOTION
Frames: 3
Frame Time: 0.1
0 0 0 0 0 0 0 100 0 0
1 2 3 90 0 0 90 100 90 0
0 0 0 0 90 0 0 100 0 0
"""


def write_clips(directory, *names, scale=1):
    for index, name in enumerate(names):
        (path := directory / f"{name}.bvh").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            ARM_BVH.replace("90 0 0 90", f"{index} 0 0 90").replace("100", f"{100 * scale:g}")
        )
    return str(directory)
