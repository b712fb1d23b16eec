"""How many scales a quantised array has: one, one for each index of an axis, or one for each group along it."""


def scale_shape(shape: tuple[int, ...], axis: int | None, group_size: int | None) -> tuple[int, ...]:
    if axis is None:
        return ()
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"axis is {axis}, but the values have shape {shape}")
    if group_size is None:
        return (shape[axis],)
    return tuple(-(-size // group_size) if each == axis % len(shape) else size for each, size in enumerate(shape))


def check_scale_shape(shape: tuple[int, ...], given: tuple[int, ...], axis: int | None, group_size: int | None) -> None:
    if given != (needed := scale_shape(shape, axis, group_size)):
        groups = f" and group_size={group_size}" if group_size else ""
        raise ValueError(f"scale has shape {given}, but values of shape {shape} with axis={axis}{groups} need {needed}")
