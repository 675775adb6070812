"""Every way to use an image that has just been opened."""

import copy
import io
import pickle

import numpy as np
from PIL import Image, ImageDraw, ImageOps, ImageSequence, ImageStat
from torchvision.transforms import functional as tf


def then_itself(change):
    return lambda x: (change(x), x)


def saved(image, **options):
    image.save(stream := io.BytesIO(), image.format, **options)
    return stream.getvalue()


def written_through(image):
    image.load()[1, 1] = image.getpixel((9, 9))
    return image


def loaded(image):
    image.load()
    return image.size, image.info


def after_the_block(image, use):
    with image:
        use(image)
    return image.tobytes()


def noted(image):
    image.info["note"], image.label = 1, 2
    return image.convert("RGB").resize((9, 9)), image.label


ATTRIBUTES = (
    *("format", "format_description", "mode", "size", "width", "info", "filename", "readonly"),
    *("n_frames", "is_animated", "has_transparency_data", "text", "bits", "layers", "quantization"),
    *("applist", "custom_mimetype", "default_image", "absent"),
)
METHODS = (
    *("tobytes", "getbands", "getbbox", "getcolors", "getextrema", "getpalette", "getprojection"),
    *("histogram", "entropy", "split", "copy", "convert", "quantize", "tell", "verify", "getxmp"),
    *("get_format_mimetype", "get_child_images", "apply_transparency", "tobitmap", "_getexif"),
)
USES = {
    **{x: lambda image, x=x: getattr(image, x) for x in ATTRIBUTES},
    **{f"derived {x}": lambda image, x=x: getattr(image.convert("RGB"), x) for x in ATTRIBUTES},
    **{x: lambda image, x=x: getattr(image, x)() for x in METHODS},
    **{f"to {x}": lambda image, x=x: image.convert(x) for x in ("RGB", "L", "RGBA", "P", "1", "F")},
    **{f"{x} and on": lambda image, x=x: image.convert(x).resize((20, 9)) for x in ("RGB", "L")},
    "itself": lambda x: x,
    "class": lambda x: (type(x), x.__class__, type(x.copy()), isinstance(x, Image.Image)),
    "repr": lambda x: repr(x).partition(" at ")[0],
    "vars": lambda x: "_lazy" in vars(x),
    "palette": lambda x: x.palette and x.palette.tobytes(),
    "exif": lambda x: dict(x.getexif()),
    "upright": lambda x: ImageOps.exif_transpose(x),
    "upright in place": then_itself(lambda x: ImageOps.exif_transpose(x, in_place=True)),
    "upright and on": lambda x: tf.to_tensor(ImageOps.exif_transpose(x).convert("RGB")),
    "load": loaded,
    "write through": written_through,
    "draft": then_itself(lambda x: x.draft("L", (12, 8))),
    "thumbnail": then_itself(lambda x: x.thumbnail((20, 20))),
    "reduce": lambda x: x.reduce(2),
    "crop": lambda x: x.crop((3, 4, 30, 40)),
    "resize": lambda x: x.resize((21, 17)),
    "rotate": lambda x: x.rotate(20),
    "putalpha": then_itself(lambda x: x.putalpha(9)),
    "putpixel": then_itself(lambda x: x.putpixel((1, 1), 1)),
    "putpalette": then_itself(lambda x: x.putpalette(bytes(range(48)))),
    "paste": then_itself(lambda x: x.paste(x.crop((0, 0, 9, 9)), (5, 5))),
    "draw": then_itself(lambda x: ImageDraw.Draw(x).line((0, 0, 30, 30), 1)),
    "seek": then_itself(lambda x: x.seek(1)),
    "frames": lambda x: [frame.convert("RGB") for frame in ImageSequence.Iterator(x)],
    "getchannel": lambda x: x.getchannel(0),
    "statistics": lambda x: ImageStat.Stat(x).mean,
    "array": lambda x: np.array(x),
    "asarray": lambda x: (array := np.asarray(x), array.flags.writeable),
    "tensor": lambda x: tf.pil_to_tensor(x),
    "equality": lambda x: (x == x.copy(), x.copy() == x.copy()),
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "copies": lambda x: (copy.copy(x), copy.deepcopy(x)),
    "save": saved,
    "save as it was": lambda x: saved(x, quality="keep") if x.format == "JPEG" else None,
    "notes": noted,
    "closed": lambda x: (x.close(), x.size, x.tobytes()),
    "unloaded after its block": lambda x: after_the_block(x, repr),
    "loaded after its block": lambda x: after_the_block(x, lambda x: x.convert("RGB")),
}
