"""The answer to DataLoader.explain()."""

from fastload._route import Images, Route

_LISTED = 10


class Explanation:
    """`engine` is the name of the engine in use. `str()` says what runs where, and why."""

    def __init__(self, route: Route, skipped: dict[str, str]) -> None:
        native = route.native
        self.engine: str = (
            native.engine.name if isinstance(native, Images) else "cpu" if native else "stock"
        )
        lines = [f"Engine: {self.engine}, because {route.reason}."]
        lines += [f"Cache: {text}." for text in dict.fromkeys(route.caches)]
        if isinstance(native, Images):
            lines.append(f"Work: {native.engine.describe()}")
            lines.append(f"Threads: {route.threads}, and no worker processes.")
            transforms = (", ".join(part.transform.names) for part in native.source.parts)
            lines += [f"Transform: {names}." for names in dict.fromkeys(transforms)]
            if not native.stacks:
                lines.append("Collation: collate_fn runs in your thread, inside next().")
        elif native:
            lines.append("Work: each batch is one gather from each tensor, on a background thread.")
        else:
            lines.append("Work: torch's own loader runs the dataset as it is written.")
        lines.append(f"Delivery: {_delivery(route)}.")
        if skipped:
            lines.append(f"Skipped: {len(skipped)} so far.")
            lines += [f"  {name}: {error}" for name, error in list(skipped.items())[:_LISTED]]
        self._text = "\n".join(lines)

    def __repr__(self) -> str:
        return self._text


def _delivery(route: Route) -> str:
    placement = route.placement
    text = f"images on {placement.device}"
    if placement.dtype:
        text += f", as {placement.dtype}"
    if placement.channels_last:
        text += ", channels last"
    if placement.moves_all or placement.device.type == "cpu":
        return text + ", and the other fields with them"
    return text + "; the other fields on the host, pinned"
