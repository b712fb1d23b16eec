"""The drivers of `check` and `bench`, under benchdnn's names. Each is a reader of strings, and a recipe."""

from lanewise.cli.drivers import moving, products, recurrent, resizing

DRIVERS = products.DRIVERS | resizing.DRIVERS | moving.DRIVERS | recurrent.DRIVERS
