/* Finds which way up an image is, where Pillow's exif_transpose looks: in EXIF, or else in XMP. */
#include "image/format.h"

enum {
    EXIF_PREFIX = 6, /* "Exif" and two zeros */
    TIFF_HEADER = 8,
    ENTRY_BYTES = 12,
    ORIENTATION_TAG = 0x112,
    TYPE_SHORT = 3,
    TYPE_LONG = 4,
};

static int checked(uint32_t orientation)
{
    return orientation >= 1 && orientation <= 8 ? (int)orientation : 1;
}

void bd_orientations_read_exif(bd_orientations *found, const uint8_t *exif, size_t size)
{
    for (; size >= EXIF_PREFIX && bd_begins_with(exif, size, "Exif"); size -= EXIF_PREFIX)
        exif += EXIF_PREFIX;
    bool is_big = bd_begins_with(exif, size, "MM");
    if (found->exif || size < TIFF_HEADER || !(is_big || bd_begins_with(exif, size, "II")))
        return;
    size_t at = bd_read_number(exif + 4, 4, is_big);
    if (at > size - 2)
        return;
    uint32_t count = bd_read_number(exif + at, 2, is_big);
    for (at += 2; count > 0 && size - at >= ENTRY_BYTES; count--, at += ENTRY_BYTES) {
        uint32_t type = bd_read_number(exif + at + 2, 2, is_big);
        if (bd_read_number(exif + at, 2, is_big) == ORIENTATION_TAG &&
            (type == TYPE_SHORT || type == TYPE_LONG))
            found->exif = checked(bd_read_number(exif + at + 8, type == TYPE_SHORT ? 2 : 4, is_big));
    }
}

void bd_orientations_read_xmp(bd_orientations *found, const uint8_t *xmp, size_t size)
{
    static const char name[] = "tiff:Orientation";
    const uint8_t *end = xmp + size;
    while (!found->xmp && (xmp = memmem(xmp, (size_t)(end - xmp), name, sizeof name - 1))) {
        xmp += sizeof name - 1;
        size_t left = (size_t)(end - xmp);
        size_t before = bd_begins_with(xmp, left, "=\"") ? 2 : bd_begins_with(xmp, left, ">");
        if (before && before < left && xmp[before] >= '0' && xmp[before] <= '9')
            found->xmp = checked(xmp[before] - (uint32_t)'0');
    }
}

int bd_orientations_choose(bd_orientations found)
{
    return found.exif ? found.exif : BD_MAX(found.xmp, 1);
}
