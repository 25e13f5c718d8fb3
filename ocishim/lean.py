"""`dataclasses.dataclass` for an exec's path, where the real one's import would cost 10 ms.

It gives only the constructor. mypy takes it for the real one, and so checks each call.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dataclasses import dataclass as dataclass
else:

    def dataclass(cls):
        def initialize(self, *values, **named):
            vars(self).update(zip(cls.__annotations__, values), **named)

        cls.__init__ = initialize
        return cls
