"""Converting an image to a PNG or JPEG that every provider accepts."""

import io

from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError

from taskloom.documents.document import MAX_IMAGE_COUNT, Document, EncodedImage, UnreadableFileError
from taskloom.domain.limits import MB

MAX_SIDE_PIXELS = 2000  # Anthropic's limit in a request with more than 20 images
MAX_SOURCE_PIXELS = 120_000_000
MAX_ENCODED_BYTES = MB
_MAX_ASPECT_RATIO = 4  # a taller image, such as a screenshot of a whole page, is split so that it stays legible
# Pillow's other formats are rare, and one of them runs Ghostscript.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "AVIF", "TIFF", "BMP")
_TOO_MANY_PIXELS = f"it has more than {MAX_SOURCE_PIXELS:,} pixels"


def convert_image(name: str, content: bytes) -> Document | None:
    """None if `content` is not an image. Raises UnreadableFileError."""
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError, OSError, ValueError:
        return None
    except Image.DecompressionBombError:
        raise UnreadableFileError(_TOO_MANY_PIXELS) from None
    try:
        return _convert_frames(name, content, image)
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UnreadableFileError(f"it is a damaged image ({error})") from None


def encode_image(name: str, image: Image.Image, *, is_photo: bool) -> EncodedImage:
    """Encode `image` as a PNG, or as a JPEG if it `is_photo` or the PNG is too large."""
    max_side = MAX_SIDE_PIXELS
    image_format = "JPEG" if is_photo else "PNG"
    while True:
        if (scale := max_side / max(image.size)) < 1:
            image = image.resize([max(1, round(side * scale)) for side in image.size], reducing_gap=2)
        image.save(buffer := io.BytesIO(), image_format, quality=85, compress_level=3)
        if buffer.tell() <= MAX_ENCODED_BYTES:
            return EncodedImage(name, buffer.getvalue(), Image.MIME[image_format], *image.size)
        if image_format == "JPEG":
            max_side = max(image.size) * 3 // 4
        image_format = "JPEG"


def _convert_frames(name: str, content: bytes, image: Image.Image) -> Document:
    frame_count: int = getattr(image, "n_frames", 1)
    if frame_count == 1 and _is_acceptable(image, len(content)):
        image.load()  # a provider would reject the whole request for a truncated image
        return Document(images=[EncodedImage(name, content, Image.MIME[image.format or ""], *image.size)])
    document = Document()
    has_pages, is_photo = image.format == "TIFF" and frame_count > 1, image.format in ("JPEG", "MPO")
    for page_number, frame in enumerate(ImageSequence.Iterator(image) if has_pages else [image], 1):
        for section in _split_tall_image(_normalize_pixels(frame)):
            if len(document.images) == MAX_IMAGE_COUNT:
                document.warnings.append(f"The model was shown only the first {MAX_IMAGE_COUNT} parts of {name}.")
                return document
            label = f"Page {page_number} of {name}" if has_pages else name
            document.images.append(encode_image(label, section, is_photo=is_photo))
    if frame_count > 1 and not (has_pages or is_photo):  # a photo's other frames are previews or depth maps
        document.warnings.append(f"The model was shown only the first of the {frame_count:,} frames of {name}.")
    return document


def _is_acceptable(image: Image.Image, byte_count: int) -> bool:
    return (
        image.format in ("PNG", "JPEG")
        and image.mode in ("RGB", "L", "P", "1")
        and not image.has_transparency_data
        and max(image.size) <= MAX_SIDE_PIXELS
        and byte_count <= MAX_ENCODED_BYTES
        and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    )


def _normalize_pixels(image: Image.Image) -> Image.Image:
    """`image` upright, in RGB or grayscale, with transparent areas white."""
    if image.width * image.height > MAX_SOURCE_PIXELS:
        raise UnreadableFileError(_TOO_MANY_PIXELS)
    image.draft("RGB", (MAX_SIDE_PIXELS, MAX_SIDE_PIXELS))  # a JPEG is then decoded at a fraction of its size
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16"):
        return image.convert("I").point(lambda value: value / 256).convert("L")
    if image.has_transparency_data:
        foreground = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(foreground, mask=foreground)
    return image if image.mode in ("RGB", "L") else image.convert("L" if image.mode == "1" else "RGB")


def _split_tall_image(image: Image.Image) -> list[Image.Image]:
    if image.height <= max(MAX_SIDE_PIXELS, _MAX_ASPECT_RATIO * image.width):
        return [image]
    section_height = max(MAX_SIDE_PIXELS, 2 * image.width)
    offsets = range(0, image.height, section_height)[: MAX_IMAGE_COUNT + 1]
    return [image.crop((0, top, image.width, min(top + section_height, image.height))) for top in offsets]
