/* Asking the kernel about every record would cost more than reading a cached one. So once some
 * fetches in a row have found nothing missing, only a few records are probed, and a miss among
 * them brings the full search back. */
#include "view/prefetch.h"

#include "base/random.h"
#include "io/io.h"
#include "store/payload.h"

enum {
    CLEAN_FETCHES_TO_TRUST = 4,
    NS_PER_PROBE = 200000, /* keeps probing under a hundredth of a busy reader's time */
    MOST_PROBES = 16,
    RECORDS_AT_ONCE = 1 << 16,
    LINKS_PER_PROBE = 16,
    SHORTEST_RUN = 8,
    LIKELY_HEAD = 2048, /* the end of a record, with all but its large payloads */
    LARGEST_FETCHED_ALONE = 1 << 20,
    LARGEST_SPAN = 1 << 30,
    MOST_REPEATS = 4, /* or readers who crowd each other out would fetch their spans for ever */
    FARTHEST_SCAN = 32 << 20,
    LARGEST_LINK = 64 << 20, /* a malformed link may claim any size, of a file without an end */
};

typedef struct {
    dls_planner planner;
    const dls_view *view;
    uint64_t largest;
    const atomic_bool *cancelled;
    dls_purpose *purpose;
    bool is_far_ahead;  /* for a ticket, and not for a reader who is waiting */
    dls_buffer records; /* of dls_address */
    dls_ranges ranges;
    dls_scratch scratch, paths;
    dls_buffer links; /* dls_reads of linked files */
} fetch;

static void fetch_free(fetch *fetch)
{
    dls_buffer_free(&fetch->records);
    dls_ranges_free(&fetch->ranges);
    dls_scratch_free(&fetch->scratch);
    dls_scratch_free(&fetch->paths);
    dls_buffer_free(&fetch->links);
}

static void list_record(dls_planner *planner, const dls_store *store, uint64_t index)
{
    dls_buffer_put(&((fetch *)planner)->records, &(dls_address){store, index}, sizeof(dls_address));
}

static void plan_record(dls_planner *planner, const dls_store *store, uint64_t index)
{
    dls_entry entry;
    if (!dls_store_entry(store, index, &entry))
        return;
    dls_extent bytes = dls_entry_extent(entry);
    bool is_wanted = bytes.size <= planner->largest;
    if (!is_wanted && entry.form & DLS_FORM_FRAMED && bytes.size > LIKELY_HEAD)
        bytes = (dls_extent){bytes.offset + bytes.size - LIKELY_HEAD, LIKELY_HEAD};
    if (is_wanted || store->file.object)
        dls_ranges_add(planner->ranges, &store->file, bytes);
}

/* To find a record's bytes may take others, which would be a round trip each to a server. So those
 * are listed in its place, and the result is then false. */
static bool plan_extents(fetch *fetch, int64_t index)
{
    dls_purpose *purpose = fetch->purpose;
    fetch->planner = (dls_planner){plan_record, &fetch->ranges, fetch->largest};
    purpose->lacking = &fetch->ranges;
    purpose->has_lacked = false;
    dls_view_plan(fetch->view, (uint64_t)index, &fetch->planner);
    purpose->lacking = NULL;
    return !purpose->has_lacked;
}

/* The index and the checksums lie far from the records, and would cost every run of records two
 * more seeks. A whole piece of either takes less time than one, and serves many runs. */
static void fetch_piece_at(const fetch *fetch, const dls_file *file, uint64_t offset)
{
    offset &= -(uint64_t)DLS_IO_PIECE;
    dls_read piece = dls_read_of(file, offset, DLS_IO_PIECE);
    if (!dls_range_is_cached(file, (dls_extent){piece.offset, piece.size}))
        dls_io_fetch(&piece, 1, fetch->cancelled);
}

static void prepare_run(const fetch *fetch, const dls_store *store, uint64_t index)
{
    if (store->file.object)
        return;
    if (dls_store_has_index(store))
        fetch_piece_at(fetch, &store->file, dls_store_entry_extent(store, index).offset);
    dls_entry entry;
    if (store->file.verifies && dls_store_entry(store, index, &entry) &&
        !dls_file_is_checked(&store->file, entry.offset, 1))
        fetch_piece_at(fetch, &store->file,
                       dls_file_checksums_of(&store->file, (dls_extent){entry.offset, 1}).offset);
}

/* Each record of a join has one stored record in each source, which makes `period` of them. */
static void prepare_runs(const fetch *fetch, const dls_address *records, uint64_t count,
                         uint64_t period)
{
    for (uint64_t first = 0; first < period; first++)
        for (uint64_t i = first + period, length = 1; i < count && !*fetch->cancelled;
             i += period) {
            length = records[i].index == records[i - period].index + 1 ? length + 1 : 1;
            if (length == SHORTEST_RUN)
                prepare_run(fetch, records[i].store, records[i].index);
        }
}

static bool plan_link(fetch *fetch, const dls_record *record, const dls_node *node,
                      dls_cursor *values)
{
    dls_payload payload;
    if (!dls_payload_parse(record, node, values, &payload))
        return false;
    if (payload.storage != DLS_LINKED)
        return true;
    dls_read read = {-1, dls_payload_link_path(&payload, &fetch->paths),
                     .size = dls_min(payload.size, LARGEST_LINK)};
    if (read.path)
        dls_buffer_put(&fetch->links, &read, sizeof read);
    return true;
}

static bool plan_links_below(fetch *fetch, const dls_record *record, const dls_node *node,
                             dls_cursor *values)
{
    if (node->tag == DLS_IMAGE)
        return plan_link(fetch, record, node, values);
    if (!dls_node_has_fields(node))
        return dls_value_skip(record, node, values);
    for (uint32_t i = 0; i < node->count; i++)
        if (!plan_links_below(fetch, record, &node->children[i], values))
            return false;
    return true;
}

/* A probe costs as much as an open, so a sample of the files speaks for all. */
static uint64_t fetch_links(fetch *fetch, const dls_address *records, uint64_t count)
{
    dls_buffer_clear(&fetch->links);
    dls_scratch_reset(&fetch->paths);
    for (uint64_t i = 0; i < count; i++) {
        dls_record record;
        dls_scratch_reset(&fetch->scratch);
        if (records[i].store->features & DLS_FEATURE_LINKS &&
            dls_record_open_at(records[i], &fetch->scratch, &record))
            plan_links_below(fetch, &record, record.layout, &record.values);
    }
    dls_read *links = DLS_ITEMS(dls_read, &fetch->links);
    uint64_t link_count = DLS_COUNT(dls_read, &fetch->links), probed = 0, size = 0;
    while (probed < link_count && dls_path_is_cached(links[link_count - 1 - probed].path))
        probed += LINKS_PER_PROBE;
    if (probed >= link_count)
        return 0;
    dls_file_system system = dls_path_system(links[0].path);
    if (system.filling == DLS_FILL_NOTHING)
        return 0;
    for (uint64_t i = 0; i < link_count; i++) {
        links[i].system = system;
        size += links[i].size;
    }
    dls_io_fetch(links, link_count, fetch->cancelled);
    if (fetch->is_far_ahead && system.filling == DLS_FILL_BY_READING) /* see dls_ranges_hold */
        dls_io_fetch(links, link_count, fetch->cancelled);
    return size;
}

/* A probe that misses may start a read. The first record is probed first: it is wanted anyway. */
static bool sample_is_cached(fetch *fetch, const int64_t *indices, uint64_t count, uint64_t probes)
{
    uint64_t key = dls_now();
    for (uint64_t i = 0; i < dls_min(probes, count); i++) {
        uint64_t at =
            count <= probes || i == 0 ? i : dls_random_below(dls_random_mix(key, i), count);
        plan_extents(fetch, indices[at]);
    }
    return dls_ranges_are_cached(&fetch->ranges);
}

static uint64_t fetch_extents(fetch *fetch, const int64_t *indices, uint64_t count, bool holds)
{
    /* Without mincore, every probe of cold data would be a small read of its own. */
    bool probes = !holds || fetch->view->mincore_works ||
                  sample_is_cached(fetch, indices, count, MOST_PROBES);
    uint64_t size = 0;
    bool is_complete = false;
    for (int pass = 0; pass < DLS_MOST_PASSES && !is_complete && !fetch->purpose->has_failed;
         pass++) {
        is_complete = true;
        for (uint64_t i = 0; i < count && !*fetch->cancelled; i++)
            is_complete &= plan_extents(fetch, indices[i]);
        size += holds && is_complete ? dls_ranges_hold(&fetch->ranges, probes, fetch->cancelled)
                                     : dls_ranges_fetch(&fetch->ranges, fetch->cancelled);
    }
    return size;
}

/* Also lists the stored records. */
static uint64_t fetch_entries(fetch *fetch, const int64_t *indices, uint64_t count)
{
    dls_buffer_clear(&fetch->records);
    fetch->planner = (dls_planner){.add_record = list_record};
    for (uint64_t i = 0; i < count; i++)
        dls_view_plan(fetch->view, (uint64_t)indices[i], &fetch->planner);
    const dls_address *records = DLS_ITEMS(dls_address, &fetch->records);
    uint64_t stored = DLS_COUNT(dls_address, &fetch->records);
    if (fetch->is_far_ahead)
        prepare_runs(fetch, records, stored, stored / count);
    for (uint64_t i = 0; i < stored; i++)
        if (dls_store_has_index(records[i].store))
            dls_ranges_add(&fetch->ranges, &records[i].store->file,
                           dls_store_entry_extent(records[i].store, records[i].index));
    return dls_ranges_fetch(&fetch->ranges, fetch->cancelled);
}

void dls_prefetch_entries(const dls_view *view, const int64_t *indices, uint64_t count)
{
    DLS_CLEANUP(fetch_free) fetch fetch = {.view = view, .cancelled = &view->fetching->is_unwanted};
    fetch_entries(&fetch, indices, count);
}

/* Each stage tells where the next one reads: index entries, then records, then linked files. */
static uint64_t fetch_records(fetch *fetch, const int64_t *indices, uint64_t count)
{
    uint64_t size = fetch_entries(fetch, indices, count);
    const dls_address *records = DLS_ITEMS(dls_address, &fetch->records);
    uint64_t stored = DLS_COUNT(dls_address, &fetch->records);
    bool has_links = stored && fetch->view->features & DLS_FEATURE_LINKS;
    size += fetch_extents(fetch, indices, count, fetch->is_far_ahead && !has_links);
    if (has_links && !*fetch->cancelled)
        size += fetch_links(fetch, records, stored);
    return size;
}

static uint64_t fetch_missing(fetch *fetch, dls_warmth *warmth, const int64_t *indices,
                              uint64_t count, uint64_t probes)
{
    /* Each record that a sample overlooks would cost a reader some round trips to a server. */
    if (warmth->clean_fetches >= CLEAN_FETCHES_TO_TRUST &&
        !(fetch->view->features & DLS_FEATURE_LINKS) &&
        !(fetch->view->session && fetch->is_far_ahead) &&
        sample_is_cached(fetch, indices, count, probes))
        return 0;
    uint64_t size = 0;
    for (uint64_t done = 0; done < count; done += RECORDS_AT_ONCE)
        if (!*fetch->cancelled && !fetch->view->fetching->is_unwanted)
            size += fetch_records(fetch, indices + done, dls_min(count - done, RECORDS_AT_ONCE));
    warmth->clean_fetches = size ? 0 : dls_min(warmth->clean_fetches + 1, CLEAN_FETCHES_TO_TRUST);
    return size;
}

static uint64_t span_size(const dls_view *view)
{
    uint64_t room = dls_min(dls_session_room(view->session) / 4, LARGEST_SPAN);
    return dls_max(room / (view->read_size + DLS_PAGE), 1);
}

/* Where one record has gone from the cache, others go too, and each would cost a round trip. */
bool dls_fetched_renew(dls_fetched *span, const dls_view *view, uint64_t at)
{
    uint64_t misses = view->session->counts->misses;
    if (at < span->end && (misses == span->misses || span->repeats == MOST_REPEATS))
        return false;
    *span = (dls_fetched){at + span_size(view), misses, at < span->end ? span->repeats + 1 : 0};
    return true;
}

uint64_t dls_prefetch_now(dls_view *view, const int64_t *indices, uint64_t count, uint64_t largest)
{
    if (view->is_in_memory || count == 0)
        return 0;
    dls_warmth *warmth = &view->fetching->foreground;
    if (view->session) {
        count = dls_min(count, span_size(view));
        uint64_t misses = view->session->counts->misses;
        if (atomic_exchange(&warmth->misses, misses) != misses)
            warmth->clean_fetches = 0;
    }
    uint64_t now = dls_now(),
             probes = dls_min((now - warmth->probed_at) / NS_PER_PROBE, MOST_PROBES);
    if (probes == 0 && warmth->clean_fetches >= CLEAN_FETCHES_TO_TRUST)
        return 0;
    warmth->probed_at = now;
    DLS_CLEANUP(dls_purpose_end) dls_purpose purpose = {.is_hint = true};
    dls_purpose_begin(&purpose);
    DLS_CLEANUP(fetch_free)
    fetch fetch = {.view = view, largest, &view->fetching->is_unwanted, &purpose};
    return fetch_missing(&fetch, warmth, indices, count, probes);
}

/* As far ahead as the run is long, so that at most half of what is fetched goes unused. */
static void follow_scan(dls_view *view, uint64_t index)
{
    dls_fetch_state *state = view->fetching;
    if (atomic_exchange(&state->run_end, index + 1) != index)
        state->run_start = state->run_ahead = index;
    uint64_t length = index - dls_min(state->run_start, index);
    uint64_t most = dls_min(FARTHEST_SCAN, dls_session_room(view->session) / 8) /
                    dls_max(view->read_size, FARTHEST_SCAN / RECORDS_AT_ONCE);
    uint64_t start = dls_max(state->run_ahead, index + 1);
    uint64_t end = dls_min(index + 1 + dls_min(length, most), view->count);
    if (length < SHORTEST_RUN / 2 || start >= end || start - index > end - start + 1)
        return;
    DLS_SCOPED int64_t *indices = dls_alloc((end - start) * sizeof *indices);
    for (uint64_t at = start; indices && at < end; at++)
        indices[at - start] = (int64_t)at;
    if (indices)
        dls_ticket_release(dls_prefetch_start(view, indices, end - start, 0));
    state->run_ahead = end;
}

void dls_prefetch_one(dls_view *view, uint64_t index)
{
    follow_scan(view, index);
    dls_prefetch_now(view, &(int64_t){(int64_t)index}, 1, LARGEST_FETCHED_ALONE);
}

static void serve_ticket(dls_work *work, dls_worker *worker)
{
    (void)worker;
    dls_ticket *ticket = (dls_ticket *)work;
    DLS_CLEANUP(dls_purpose_end)
    dls_purpose purpose = {&ticket->is_cancelled, ticket->turn, ticket->keep, .is_hint = true};
    dls_purpose_begin(&purpose);
    DLS_CLEANUP(fetch_free)
    fetch fetch = {
        .view = ticket->view, UINT64_MAX, &ticket->is_cancelled, &purpose, .is_far_ahead = true};
    ticket->bytes_read = fetch_missing(&fetch, &ticket->view->fetching->background, ticket->indices,
                                       ticket->count, MOST_PROBES);
    dls_free(ticket->indices);
    dls_view_release(ticket->view);
}

static void release_work(dls_work *work)
{
    dls_ticket_release((dls_ticket *)work);
}

dls_ticket *dls_prefetch_start(dls_view *view, const int64_t *indices, uint64_t count,
                               uint64_t keep)
{
    /* With two, the device has the next ticket's reads while this one's drain. */
    static dls_pool pool = {.name = "dlstore-ahead", .max_threads = 2};
    /* These only wait, and the others must go on while some wait for a straggler. */
    static dls_pool remote_pool = {.name = "dlstore-remote", 24, .waits_for_network = true};
    static _Atomic uint64_t turns;
    dls_ticket *ticket = dls_alloc_zeroed(1, sizeof *ticket);
    if (!ticket)
        return NULL;
    ticket->references = 1;
    if (view->is_in_memory || count == 0) {
        dls_work_skip(&ticket->work);
        return ticket;
    }
    ticket->indices = dls_alloc(count * sizeof *indices);
    if (!ticket->indices) {
        dls_free(ticket);
        return NULL;
    }
    memcpy(ticket->indices, indices, count * sizeof *indices);
    ticket->count = count;
    ticket->turn = ++turns;
    ticket->keep = keep;
    ticket->view = dls_view_retain(view);
    ticket->references++;
    ticket->work = (dls_work){.run = serve_ticket, .release = release_work};
    dls_pool_start(view->session ? &remote_pool : &pool, &ticket->work, 1);
    return ticket;
}

void dls_ticket_release(dls_ticket *ticket)
{
    if (ticket && --ticket->references == 0)
        dls_free(ticket);
}
