"""The drivers of `check` and `bench`, under benchdnn's names. Each is a reader of strings, and a recipe."""

from lanewise.cli.drivers import attention, elementwise, gradients, moving, normalization, products, recurrent, resizing

DRIVERS = {
    **products.DRIVERS,
    **resizing.DRIVERS,
    **moving.DRIVERS,
    **elementwise.DRIVERS,
    **normalization.DRIVERS,
    **attention.DRIVERS,
    **recurrent.DRIVERS,
    **gradients.DRIVERS,
}
