#include "store/numbers.h"

#include "store/payload.h"

enum {
    TILE = 512
};

/* Numbers on their way from one dtype to another. */
typedef struct {
    bool are_floats;
    union {
        int64_t whole[TILE];
        double real[TILE];
    };
} tile;

#define CODE(letter, size) ((letter) << 8 | (size))
#define WHOLE_TYPES(X)                                                                             \
    X('i', int8_t)                                                                                 \
    X('i', int16_t)                                                                                \
    X('i', int32_t)                                                                                \
    X('i', int64_t) X('u', uint8_t) X('u', uint16_t) X('u', uint32_t) X('u', uint64_t)

/* From a dtype such as "<u2"; 0 for one that is no plain number. */
static int code_of(const dls_node *node)
{
    dls_bytes text = node->detail;
    return text.size == 3 && node->item_size && node->item_size == (uint64_t)(text.data[2] - '0')
               ? CODE(text.data[1], text.data[2] - '0')
               : 0;
}

static bool misfit(const char *what)
{
    return dls_fail(DLS_VALUE, "%s", what);
}

#define LOAD(type, member)                                                                         \
    for (uint64_t i = 0; i < count; i++) {                                                         \
        type item;                                                                                 \
        memcpy(&item, from + i * sizeof item, sizeof item);                                        \
        to->member[i] = (__typeof__(*to->member))item;                                             \
    }
#define LOAD_WHOLE(letter, type)                                                                   \
    case CODE(letter, sizeof(type)):                                                               \
        LOAD(type, whole) break;

static bool load(int code, const uint8_t *from, uint64_t count, tile *to)
{
    to->are_floats = code >> 8 == 'f';
    switch (code == CODE('b', 1) ? CODE('u', 1) : code) {
        WHOLE_TYPES(LOAD_WHOLE) // NOLINT(bugprone-signed-char-misuse,cert-str34-c)
    case CODE('f', 4):
        LOAD(float, real) break;
    case CODE('f', 8):
        LOAD(double, real) break;
    default:
        return misfit("its dtype cannot be converted to that of the rows");
    }
    for (uint64_t i = 0; code == CODE('u', 8) && i < count; i++)
        if (to->whole[i] < 0)
            return misfit("it has a number beyond 63 bits");
    return true;
}

#define STORE_WHOLE(letter, type)                                                                  \
    case CODE(letter, sizeof(type)):                                                               \
        for (uint64_t i = 0; i < count; i++) {                                                     \
            type item = (type)from->whole[i];                                                      \
            lost |= ((int64_t)item ^ from->whole[i]) | ((letter) == 'u' && from->whole[i] < 0);    \
            memcpy(to + i * sizeof item, &item, sizeof item);                                      \
        }                                                                                          \
        break;
#define STORE_REAL(type)                                                                           \
    case CODE('f', sizeof(type)):                                                                  \
        for (uint64_t i = 0; i < count; i++) {                                                     \
            type item = from->are_floats ? (type)from->real[i] : (type)from->whole[i];             \
            memcpy(to + i * sizeof item, &item, sizeof item);                                      \
        }                                                                                          \
        return true;

static bool store(int code, const tile *from, uint64_t count, uint8_t *to)
{
    int64_t lost = 0;
    if (from->are_floats && code >> 8 != 'f')
        return misfit("it has floats, and the rows have integers; pass a dtype for the field");
    switch (code) {
        WHOLE_TYPES(STORE_WHOLE) // NOLINT(bugprone-signed-char-misuse,cert-str34-c)
        STORE_REAL(float)
        STORE_REAL(double)
    case CODE('b', 1):
        for (uint64_t i = 0; i < count; i++)
            lost |= (to[i] = from->whole[i] != 0) ^ from->whole[i];
        break;
    default:
        return misfit("it cannot be converted to the dtype of the rows");
    }
    return !lost || misfit("it has a number that does not fit the dtype of the rows");
}

bool dls_sequence_open(dls_value value, const dls_node *type, dls_sequence *sequence)
{
    sequence->value = value;
    sequence->length = 0;
    const dls_node *node = value.node;
    if (!node || node->tag == DLS_NONE)
        return true;
    if (node->tag == DLS_LIST && !value.item_key.size && type->count == 1) {
        bool is_open = dls_list_begin(node, &sequence->value.cursor, &sequence->list);
        sequence->length = sequence->list.count;
        return is_open;
    }
    if (!dls_node_is_array(node) || node->count != type->count)
        return misfit("it is no array or list of numbers with the axes of the others");
    dls_payload *payload = &sequence->payload;
    if (!dls_payload_parse(value.record, node, &value.cursor, payload))
        return false;
    for (uint32_t axis = 1; axis < type->count; axis++) {
        if (payload->shape[axis] != type->shape[axis])
            return misfit("it differs from the others past its first axis");
        sequence->start[axis] = 0;
        sequence->count[axis] = type->shape[axis];
    }
    sequence->length = payload->shape[0];
    return true;
}

void dls_sequence_choose(dls_sequence *sequence, uint64_t first, uint64_t count)
{
    sequence->start[0] = first;
    sequence->count[0] = count;
}

static bool load_item(const dls_node *item, dls_cursor *values, tile *to)
{
    int code = item->tag == DLS_SCALAR  ? code_of(item)
               : item->tag == DLS_FLOAT ? CODE('f', 8)
               : item->tag == DLS_INT   ? CODE('i', 8)
               : item->tag == DLS_BOOL  ? CODE('b', 1)
                                        : 0;
    const uint8_t *bytes;
    to->are_floats = false;
    if (item->tag == DLS_VARINT)
        return dls_cursor_signed_varint(values, to->whole);
    if (!code)
        return misfit("it is a list of other things than numbers");
    return dls_cursor_take(values, (uint64_t)code & 0xff, &bytes) && load(code, bytes, 1, to);
}

static bool read_list(const dls_sequence *sequence, const dls_node *type, uint8_t *out)
{
    dls_cursor values = sequence->value.cursor;
    dls_list list = sequence->list;
    uint64_t first = sequence->start[0], end = first + sequence->count[0];
    bool is_plain = dls_list_is_packed(list.node) && list.node->children->tag == DLS_VARINT;
    tile numbers = {.are_floats = false};
    for (uint64_t at = 0, count; at < end; at += count) {
        count = is_plain ? dls_min(TILE, (at < first ? first : end) - at) : 1;
        for (uint64_t i = 0; is_plain && i < count; i++)
            if (!dls_cursor_signed_varint(&values, &numbers.whole[i]))
                return false;
        const dls_node *item = is_plain ? NULL : dls_list_next(&list, &values);
        if (!is_plain && !(item && load_item(item, &values, &numbers)))
            return false;
        if (at >= first &&
            !store(code_of(type), &numbers, count, out + (at - first) * type->item_size))
            return false;
    }
    return true;
}

bool dls_sequence_read(const dls_sequence *sequence, const dls_node *type, dls_scratch *scratch,
                       uint8_t *out)
{
    const dls_node *node = sequence->value.node;
    const dls_payload *payload = &sequence->payload;
    if (node->tag == DLS_LIST)
        return read_list(sequence, type, out);
    if (dls_bytes_equal(node->detail, type->detail) && node->item_size == type->item_size)
        return dls_payload_read_box(payload, sequence->start, sequence->count, out);
    if (!code_of(node))
        return misfit("its dtype cannot be converted to that of the rows");
    uint64_t size = payload->size / sequence->length * sequence->count[0];
    uint8_t *stored = dls_scratch_take(scratch, size);
    if (!stored || !dls_payload_read_box(payload, sequence->start, sequence->count, stored))
        return false;
    tile numbers;
    uint64_t items = size / node->item_size;
    for (uint64_t at = 0; at < items; at += TILE)
        if (!load(code_of(node), stored + at * node->item_size, dls_min(TILE, items - at),
                  &numbers) ||
            !store(code_of(type), &numbers, dls_min(TILE, items - at), out + at * type->item_size))
            return false;
    return true;
}
