#include "remote/session.h"

enum {
    FIRST_GUESS_NS = 500000000
};

dls_session *dls_session_new(dls_cache *cache, uint32_t counts, uint64_t key, uint64_t patience_ns)
{
    dls_session *session = dls_alloc(sizeof *session);
    if (!session)
        return NULL;
    cache->references++;
    *session = (dls_session){
        cache,          dls_cache_counts(cache, counts),    key,
        patience_ns,    .usual_silence_ns = FIRST_GUESS_NS, .usual_duration_ns = FIRST_GUESS_NS,
        .references = 1};
    return session;
}

dls_session *dls_session_retain(dls_session *session)
{
    session->references++;
    return session;
}

void dls_signed_free(dls_signed *address)
{
    dls_free(address->url);
    dls_free(address->headers);
    dls_free(address->authorities);
    dls_free(address->authority_folder);
    dls_free(address->proxy);
    *address = (dls_signed){0};
}

static void free_object(dls_remote_object *object)
{
    dls_signed_free(&object->address);
    dls_free(object->refusal);
    dls_free(object->shortcut);
    dls_free(object->name);
    dls_free(object);
}

void dls_session_release(dls_session *session)
{
    if (!session || --session->references > 0)
        return;
    for (uint64_t i = 0; i < DLS_COUNT(dls_remote_object *, &session->objects); i++)
        free_object(DLS_ITEMS(dls_remote_object *, &session->objects)[i]);
    dls_buffer_free(&session->objects);
    dls_cache_release(session->cache);
    dls_free(session);
}

dls_remote_object *dls_session_add(dls_session *session, const char *name)
{
    dls_remote_object *object = dls_alloc(sizeof *object);
    if (!object)
        return NULL;
    *object =
        (dls_remote_object){session, (uint32_t)DLS_COUNT(dls_remote_object *, &session->objects),
                            dls_strdup(name), .size = UINT64_MAX};
    if (object->name && dls_buffer_reserve(&session->objects, sizeof(dls_remote_object *))) {
        dls_buffer_put(&session->objects, &object, sizeof(dls_remote_object *));
        return object;
    }
    free_object(object);
    return NULL;
}
