"""What a kind of field supplies."""


class FieldKind:
    name: str
