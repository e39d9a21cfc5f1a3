"""Image files as people save them, and ones that must be refused."""

import struct
import zlib
from functools import cache

import numpy as np
from PIL import Image, PngImagePlugin

from tools.harness.images import picture, saved

WIDTH, HEIGHT = 53, 70
# The first column and row of each pass over an interlaced PNG, and its steps.
ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def chunk(kind, data=b""):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(width, height, deflated, depth=8, colour=2, interlace=0, before=b"", after=b""):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlace))
    return b"\x89PNG\r\n\x1a\n" + header + before + chunk(b"IDAT", deflated) + after + chunk(b"IEND")


def png_of(pixels, interlace=0, **options):
    """For the kinds that Pillow reads and does not write."""
    passes = [pixels[y::down, x::across] for x, y, across, down in ADAM7] if interlace else [pixels]
    rows = b"".join(b"\0" + row.tobytes() for part in passes for row in part)
    height, width = pixels.shape[:2]
    return png(width, height, zlib.compress(rows), 8 * pixels.itemsize, interlace=interlace, **options)


@cache
def blank_png(width, height, interlace=0):
    """A small file of many pixels."""
    return png(width, height, zlib.compress(bytes(height * (width // 8 + 4)), 1), 1, 0, interlace)


def with_size(jpeg, width, height):
    at = max(jpeg.find(b"\xff\xc0\0\x11"), jpeg.find(b"\xff\xc2\0\x11")) + 5
    return jpeg[:at] + struct.pack(">HH", height, width) + jpeg[at + 4 :]


@cache
def webp_of_groups(count, as_alpha=False):
    """A blank one of 64 x 64 with that many groups of prefix codes, each of 20 bits. `count` - 1 has two
    bytes, which are the red and the green of each block."""

    def bits(value, size):
        return f"{value:0{size}b}"[::-1]

    def lone(symbol):
        return "101" + bits(symbol, 8)

    def riff(kind, data):
        return kind + struct.pack("<I", len(data)) + data + bytes(len(data) % 2)

    red, green = divmod(count - 1, 256)
    text = "001" + bits(0, 3) + "0" + lone(green) + lone(red) + "1000" * (3 + 5 * count)
    stream = int(text[::-1], 2).to_bytes(len(text) // 8 + 8, "little")
    if not as_alpha:
        return riff(b"RIFF", b"WEBP" + riff(b"VP8L", b"/" + struct.pack("<I", 63 << 14 | 63) + stream))
    header = riff(b"VP8X", b"\x10\0\0\0" + b"?\0\0" * 2)
    pixels = saved(picture(64, 64), "WEBP")[12:]
    return riff(b"RIFF", b"WEBP" + header + riff(b"ALPH", b"\1" + stream) + pixels)


@cache
def good_files():
    rgb, rgba = picture(WIDTH, HEIGHT), picture(WIDTH, HEIGHT, 4)
    deep = np.asarray(rgba).astype(">u2") * 256 + 200
    jpeg, notes = saved(rgb, "JPEG"), PngImagePlugin.PngInfo()
    notes.add_itxt("XML:com.adobe.xmp", XMP.decode())
    little_exif = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x08\0\0\0\0\0\0\0"
    text_bomb = chunk(b"zTXt", b"note\0\0" + zlib.compress(bytes(1 << 19)))
    return {
        "jpeg": jpeg,
        "jpeg_444": saved(rgb, "JPEG", subsampling=0),
        "jpeg_422": saved(rgb, "JPEG", subsampling=1, restart_marker_rows=1),
        "jpeg_rgb": saved(rgb, "JPEG", keep_rgb=True),
        "jpeg_progressive": saved(rgb, "JPEG", 6, progressive=True),
        "jpeg_grey": saved(rgb.convert("L"), "JPEG"),
        "jpeg_cmyk": saved(Image.frombytes("CMYK", rgba.size, rgba.tobytes()), "JPEG"),
        "jpeg_xmp": saved(rgb, "JPEG", xmp=XMP),
        "jpeg_exif_over_xmp": saved(rgb, "JPEG", 3, xmp=XMP),
        "jpeg_unknown_orientation": saved(rgb, "JPEG", 9),
        "jpeg_with_thumbnail": saved(
            rgb, "JPEG", exif=b"Exif\0\0" + little_exif + saved(picture(8, 8), "JPEG")
        ),
        "jpeg_with_video": jpeg + b"\0\0\0\x18ftypmp42\xff\xda\xff",
        "jpeg_with_depth_map": saved(rgb, "MPO", save_all=True, append_images=[picture(9, 9)]),
        "jpeg_with_fill": jpeg.replace(b"\xff\xdb", b"\xff\xff\xff\xdb", 1),
        "png": saved(rgb, "PNG"),
        "png_alpha": saved(rgba, "PNG"),
        "png_grey": saved(rgb.convert("L"), "PNG"),
        "png_grey_alpha": saved(rgba.convert("LA"), "PNG"),
        "png_one_bit": saved(rgb.convert("1"), "PNG"),
        "png_palette": saved(rgb.quantize(200), "PNG", transparency=3),
        "png_small_palette": saved(rgb.quantize(9), "PNG", bits=4),
        "png_16_bits": png_of(deep[..., :3].astype(">u2")),
        "png_16_bits_alpha": png_of(deep.astype(">u2"), colour=6),
        "png_interlaced": png_of(np.asarray(rgb), interlace=1),
        "png_late_exif": png_of(np.asarray(rgb), before=text_bomb, after=chunk(b"eXIf", little_exif)),
        "png_xmp": saved(rgb, "PNG", pnginfo=notes),
        "png_animated": saved(rgb, "PNG", save_all=True, append_images=[rgb.rotate(90)]),
        "png_one_pixel": saved(picture(1, 1), "PNG"),
        "webp": saved(rgb, "WEBP"),
        "webp_alpha": saved(rgba, "WEBP"),
        "webp_lossless": saved(rgba, "WEBP", lossless=True),
        "webp_palette": saved(rgb.quantize(4).convert("RGB"), "WEBP", lossless=True),
        "webp_many_groups": webp_of_groups(4096),
        "webp_many_groups_of_alpha": webp_of_groups(4096, as_alpha=True),
        "webp_xmp": saved(rgb, "WEBP", xmp=XMP),
        "webp_in_steps": saved(picture(300, 260, 4), "WEBP", 5, quality=95, method=0),
    }


@cache
def bad_files():
    """Each with its status, and a pattern for its message."""
    files = good_files()
    jpeg, progressive, webp = files["jpeg"], files["jpeg_progressive"], files["webp_lossless"]
    last_scan = progressive[progressive.rindex(b"\xff\xda") : -2]
    flipped = bytearray(files["png"])
    flipped[len(flipped) // 2] ^= 1
    cut = {
        f"{kind}_cut_at_{end}": (files[kind][:end], 400, "truncated")
        for kind in ("jpeg", "jpeg_progressive", "png", "webp")
        for end in (20, 900, -2)
    }
    return cut | {
        "text": (b"a cat", 400, "expected a JPEG, PNG or WebP file"),
        "jpeg_with_hole": (jpeg[:900] + jpeg[-2:], 400, "corrupt"),
        "jpeg_without_data": (with_size(progressive, 16000, 16000), 400, "truncated"),
        "jpeg_too_large": (with_size(jpeg, 16385, 16384), 413, "16385 by 16384 .* 268435456"),
        "jpeg_empty": (with_size(jpeg, 5, 0), 400, "no pixels"),
        "jpeg_many_scans": (progressive[:-2] + last_scan * 2000 + progressive[-2:], 413, "64 scans"),
        "png_flipped_bit": (bytes(flipped), 400, "corrupt"),
        "png_as_text": (files["png"].replace(b"\r\n", b"\n"), 400, "line ends"),
        "png_without_data": (png(16000, 16000, zlib.compress(bytes(9999))), 400, "too little data"),
        "png_lacking_rows": (png(99, 99, zlib.compress(bytes(9999))), 400, "corrupt"),
        "png_too_large": (png(2**31 - 1, 2**31 - 1, b""), 413, "scale it down"),
        "png_too_wide": (blank_png(65536, 1), 413, "65535 on a side"),
        "webp_too_many_groups": (webp_of_groups(4097), 413, "4096 groups"),
        "webp_too_many_groups_of_alpha": (webp_of_groups(4097, as_alpha=True), 413, "4096 groups"),
        "webp_damaged": (webp[:25] + b"\xff" * (len(webp) - 25), 400, "corrupt"),
    }


def unsupported_files():
    """By the name that their refusal has."""
    rgb = picture(16, 16)
    return {kind: saved(rgb, kind) for kind in ("GIF", "BMP", "TIFF")} | {
        "PNM": saved(rgb, "PPM"),
        "JPEG 2000": saved(rgb, "JPEG2000"),
        "HEIC": b"\0\0\0\x18ftypheic\0\0\0\0mif1heic",
        "AVIF": saved(rgb, "AVIF"),
        "animated WebP": saved(rgb, "WEBP", save_all=True, append_images=[rgb.rotate(90)]),
        "arithmetic coding": saved(rgb, "JPEG").replace(b"\xff\xc0", b"\xff\xc9", 1),
    }
