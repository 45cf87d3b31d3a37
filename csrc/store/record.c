#include "store/record.h"

#include <lz4.h>

static const uint8_t *expand_head(const uint8_t *stored, dls_frame frame, dls_scratch *scratch)
{
    uint8_t *head = dls_scratch_take(scratch, frame.head_size);
    if (head && LZ4_decompress_safe((const char *)stored, (char *)head, (int)frame.head_stored,
                                    (int)frame.head_size) != (int)frame.head_size) {
        (void)dls_fail_malformed("compressed data does not expand to its size");
        return NULL;
    }
    return head;
}

static bool frame_fits(dls_frame frame, uint64_t before_frame)
{
    if (frame.head_stored > before_frame || (before_frame - frame.head_stored) % DLS_ALIGNMENT ||
        frame.head_size > DLS_MAX_HEAD || frame.layout_size > frame.head_size)
        return false;
    if (frame.codec == DLS_RAW)
        return frame.head_stored == frame.head_size;
    return frame.codec == DLS_LZ4 && frame.head_stored < frame.head_size &&
           frame.head_size / DLS_LZ4_MAX_RATIO <= frame.head_stored;
}

bool dls_record_open_framed(dls_entry entry, dls_scratch *scratch, dls_record *record)
{
    const dls_file *file = &record->store->file;
    dls_frame frame;
    if (dls_form_size(entry.form) < sizeof frame)
        return dls_fail_malformed("a record is shorter than its frame");
    uint64_t before_frame = dls_form_size(entry.form) - sizeof frame;
    if (!dls_file_read(file, entry.offset + before_frame, sizeof frame, &frame))
        return false;
    if (!frame_fits(frame, before_frame))
        return dls_fail_malformed("a frame does not fit its record");
    record->blobs = (dls_extent){entry.offset, before_frame - frame.head_stored};
    const uint8_t *head =
        dls_file_view(file, entry.offset + record->blobs.size, frame.head_stored, scratch);
    if (head && frame.codec == DLS_LZ4) {
        head = expand_head(head, frame, scratch);
        record->is_mapped = false;
    }
    if (!head)
        return false;
    record->values = dls_cursor_over(head, frame.head_size - frame.layout_size);
    if (record->layout)
        return true;
    dls_cursor layout = dls_cursor_over(record->values.end, frame.layout_size);
    record->layout = dls_scratch_take(scratch, sizeof *record->layout);
    record->has_own_layout = record->layout && dls_layout_parse(&layout, scratch, record->layout);
    return record->has_own_layout;
}

bool dls_record_open_section(const dls_store *store, dls_section_id id, dls_scratch *scratch,
                             dls_record *record)
{
    dls_extent section = store->sections[id];
    uint64_t form = section.size | DLS_FORM_FRAMED | dls_form_of_layout(DLS_OWN_LAYOUT);
    if (section.offset % DLS_ALIGNMENT)
        return dls_fail_malformed("a section is not aligned");
    return dls_record_open(store, (dls_entry){section.offset, form}, scratch, record);
}

static bool parse_apart(dls_cursor *values, dls_payload *payload)
{
    dls_blob_ref ref;
    if (!dls_cursor_copy(values, sizeof ref, &ref))
        return false;
    dls_extent blobs = payload->record->blobs;
    bool size_fits = ref.codec == DLS_RAW ? ref.stored == payload->size
                                          : payload->size / DLS_LZ4_MAX_RATIO <= ref.stored;
    if (ref.offset > blobs.size || ref.stored > blobs.size - ref.offset || ref.stored == 0 ||
        ref.offset % DLS_ALIGNMENT || ref.codec > DLS_SHUFFLED_LZ4 || !size_fits)
        return dls_fail_malformed("a payload does not fit its record");
    /* Or a few bytes could name one blob, and have it expanded, again and again. */
    if ((values->blob_bytes += ref.stored) > blobs.size)
        return dls_fail_malformed("the payloads of a record overlap");
    payload->blob = (dls_extent){blobs.offset + ref.offset, ref.stored};
    payload->codec = ref.codec;
    return true;
}

static bool parse_shape(const dls_node *node, dls_cursor *values, dls_payload *payload,
                        uint64_t *size)
{
    payload->ndim = node->count;
    for (uint32_t axis = 0; axis < node->count; axis++)
        if (!dls_cursor_varint(values, &payload->own_shape[axis]))
            return false;
    return dls_shape_size(payload->own_shape, node->count, node->item_size, size);
}

bool dls_payload_parse(const dls_record *record, const dls_node *node, dls_cursor *values,
                       dls_payload *payload)
{
    payload->record = record;
    payload->storage = DLS_INLINE;
    payload->codec = DLS_RAW;
    payload->item_size = node->item_size;
    uint64_t alignment = dls_node_is_array(node) ? dls_item_alignment(node->item_size) : 1;
    if (node->is_fixed) {
        payload->size = node->size;
        payload->ndim = node->count;
        payload->shape = node->shape;
        return dls_cursor_align(values, alignment) &&
               dls_cursor_take(values, node->size, &payload->data);
    }
    uint64_t array_size = 0, marker;
    payload->shape = payload->own_shape;
    if ((node->tag == DLS_ARRAY && !parse_shape(node, values, payload, &array_size)) ||
        !dls_cursor_varint(values, &marker))
        return false;
    payload->size = marker >> 2;
    payload->storage = marker & 3;
    if (node->tag != DLS_ARRAY) {
        payload->ndim = 1;
        payload->own_shape[0] = payload->size;
    } else if (payload->size != array_size) {
        return dls_fail_malformed("an array's size does not fit its shape");
    }
    if (payload->storage == DLS_INLINE)
        return dls_cursor_align(values, alignment) &&
               dls_cursor_take(values, payload->size, &payload->data);
    if (payload->storage == DLS_APART)
        return parse_apart(values, payload);
    if (payload->storage != DLS_LINKED || node->tag != DLS_IMAGE)
        return dls_fail_malformed("an unknown kind of payload");
    return dls_cursor_copy(values, sizeof payload->modified_ns, &payload->modified_ns) &&
           dls_cursor_text(values, &payload->link);
}

bool dls_list_begin(const dls_node *node, dls_cursor *values, dls_list *list)
{
    *list = (dls_list){.node = node, .next_alternative = DLS_NEXT_ALTERNATIVE};
    if (!dls_cursor_varint(values, &list->count))
        return false;
    return list->count <= dls_cursor_left(values) ||
           dls_fail_malformed("a list is longer than its record");
}

dls_node *dls_list_next(dls_list *list, dls_cursor *values)
{
    uint8_t selector = 0;
    if (!dls_list_is_packed(list->node) && !dls_cursor_copy(values, 1, &selector))
        return NULL;
    uint32_t chosen = selector == DLS_NEXT_ALTERNATIVE ? list->next_alternative++ : selector;
    if (chosen >= list->node->count) {
        (void)dls_fail_malformed("a list item has no layout");
        return NULL;
    }
    dls_node *item = &list->node->children[chosen];
    values->listed_values += item->descendants;
    if (values->listed_values > dls_most_listed_values((uint64_t)(values->end - values->start))) {
        (void)dls_fail_malformed("a record stands for more values than its size allows");
        return NULL;
    }
    return item;
}

static bool skip_list(const dls_record *record, const dls_node *node, dls_cursor *values)
{
    dls_list list;
    const uint8_t *floats;
    if (!dls_list_begin(node, values, &list))
        return false;
    if (dls_list_is_packed(node) && node->children->tag == DLS_FLOAT)
        return dls_cursor_take(values, list.count * sizeof(double), &floats);
    for (uint64_t i = 0; i < list.count; i++) {
        const dls_node *item = dls_list_next(&list, values);
        if (!item || !dls_value_skip(record, item, values))
            return false;
    }
    return true;
}

/* Not inlined, to keep the large dls_payload out of every level of the recursion. */
__attribute__((noinline)) static bool skip_payload(const dls_record *record, const dls_node *node,
                                                   dls_cursor *values)
{
    dls_payload payload;
    return dls_payload_parse(record, node, values, &payload);
}

bool dls_value_skip(const dls_record *record, const dls_node *node, dls_cursor *values)
{
    uint64_t number;
    if (node->tag == DLS_VARINT)
        return dls_cursor_varint(values, &number);
    if (node->tag == DLS_LIST)
        return skip_list(record, node, values);
    if (!dls_node_has_fields(node))
        return skip_payload(record, node, values);
    for (uint32_t i = 0; i < node->count; i++)
        if (!dls_value_skip(record, &node->children[i], values))
            return false;
    return true;
}
