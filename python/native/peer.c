/* Peers: reaching them, and what is known of their regions and rails. */
#include "native.h"

static PyObject *connect_address(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct long_wait wait = {0};
    const char *address = NULL;
    long long timeout_ms = 0;
    plait_agent *agent = NULL;
    if (!PyArg_ParseTuple(arguments, "OsLY", &wait.handle, &address, &timeout_ms, &wait.stop) ||
        !(agent = handle_get(wait.handle, AGENT)) || !long_wait_begin(&wait))
        return NULL;
    plait_peer *peer = NULL;
    plait_status status = plait_connect(agent, address, timeout_ms, &peer);
    long_wait_end(&wait);
    return handle_new(status, PEER, peer);
}

struct handle_and_bytes {
    PyObject *handle;
    char *bytes;
    Py_ssize_t size;
};

static void *parse_with_bytes(PyObject *arguments, enum kind kind, struct handle_and_bytes *given)
{
    PyObject *object = NULL;
    if (!PyArg_ParseTuple(arguments, "OS", &given->handle, &object) ||
        PyBytes_AsStringAndSize(object, &given->bytes, &given->size))
        return NULL;
    return handle_get(given->handle, kind);
}

static PyObject *connect_metadata(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct handle_and_bytes given;
    plait_agent *agent = parse_with_bytes(arguments, AGENT, &given);
    if (!agent)
        return NULL;
    plait_peer *peer = NULL;
    PyThreadState *thread = handle_enter(given.handle);
    plait_status status = plait_connect_metadata(agent, given.bytes, given.size, &peer);
    handle_leave(given.handle, thread);
    return handle_new(status, PEER, peer);
}

static PyObject *connect_back(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *handle = NULL;
    const char *sender = NULL;
    const uint8_t *address = NULL;
    Py_ssize_t size = 0;
    plait_agent *agent = NULL;
    if (!PyArg_ParseTuple(arguments, "Osz#", &handle, &sender, &address, &size) ||
        !(agent = handle_get(handle, AGENT)))
        return NULL;
    if (address && size != PLAIT_ADDRESS_SIZE)
        return raise_error(PLAIT_ERR_INVALID, "a return address has %d bytes", PLAIT_ADDRESS_SIZE);
    plait_peer *peer = NULL;
    PyThreadState *thread = handle_enter(handle);
    plait_status status = plait_connect_back(agent, sender, address, &peer);
    handle_leave(handle, thread);
    return handle_new(status, PEER, peer);
}

static PyObject *peer_refresh(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct long_wait wait = {0};
    long long timeout_ms = 0;
    plait_peer *peer = NULL;
    if (!PyArg_ParseTuple(arguments, "OLY", &wait.handle, &timeout_ms, &wait.stop) ||
        !(peer = handle_get(wait.handle, PEER)) || !long_wait_begin(&wait))
        return NULL;
    plait_status status = plait_peer_refresh(peer, timeout_ms);
    long_wait_end(&wait);
    return none_or_raise(status);
}

static PyObject *peer_update(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct handle_and_bytes given;
    plait_peer *peer = parse_with_bytes(arguments, PEER, &given);
    if (!peer)
        return NULL;
    /* If the peer has restarted, this waits for the GPU work of the old link. */
    PyThreadState *thread = handle_enter(given.handle);
    plait_status status = plait_peer_update(peer, given.bytes, given.size);
    handle_leave(given.handle, thread);
    return none_or_raise(status);
}

static PyObject *peer_name(PyObject *Py_UNUSED(module), PyObject *handle)
{
    plait_peer *peer = handle_get(handle, PEER);
    if (!peer)
        return NULL;
    return decode(plait_peer_name(peer));
}

static PyObject *peer_region(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *handle = NULL;
    const char *name = NULL;
    plait_peer *peer = NULL;
    if (!PyArg_ParseTuple(arguments, "Os", &handle, &name) || !(peer = handle_get(handle, PEER)))
        return NULL;
    plait_region *region = NULL;
    plait_status status = plait_peer_region(peer, name, &region);
    return handle_new(status, REGION, region);
}

static plait_peer *parse_with_index(PyObject *arguments, uint64_t *index)
{
    PyObject *handle = NULL;
    if (!PyArg_ParseTuple(arguments, "OO&", &handle, parse_amount, index))
        return NULL;
    return handle_get(handle, PEER);
}

static PyObject *peer_region_at(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    uint64_t index = 0;
    plait_peer *peer = parse_with_index(arguments, &index);
    if (!peer)
        return NULL;
    plait_region *region = NULL;
    plait_status status = plait_peer_region_at(peer, index, &region);
    if (status == PLAIT_ERR_NOT_FOUND)
        Py_RETURN_NONE;
    return handle_new(status, REGION, region);
}

/* Takes the regions. */
static PyObject *wrap_regions(plait_region **regions, size_t count)
{
    PyObject *list = PyList_New(0);
    for (size_t i = 0; i < count; i++) {
        if (!list) {
            plait_region_close(regions[i]);
            continue;
        }
        PyObject *handle = handle_new(PLAIT_OK, REGION, regions[i]);
        if (!handle || PyList_Append(list, handle))
            Py_CLEAR(list);
        Py_XDECREF(handle);
    }
    return list;
}

static PyObject *peer_import(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct handle_and_bytes given;
    plait_peer *peer = parse_with_bytes(arguments, PEER, &given);
    if (!peer)
        return NULL;
    size_t count = 0;
    plait_status status = plait_peer_import(peer, given.bytes, given.size, NULL, &count);
    if (status && status != PLAIT_ERR_LIMIT)
        return raise_last_error(status);
    plait_region **regions = allocate(count, sizeof *regions);
    if (!regions)
        return NULL;
    status = plait_peer_import(peer, given.bytes, given.size, regions, &count);
    PyObject *list = status ? raise_last_error(status) : wrap_regions(regions, count);
    PyMem_Free(regions);
    return list;
}

static PyObject *peer_rail(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    uint64_t index = 0;
    plait_peer *peer = parse_with_index(arguments, &index);
    if (!peer)
        return NULL;
    plait_rail_info rail = PLAIT_INIT(plait_rail_info);
    plait_status status = plait_peer_rail(peer, index, &rail);
    if (status == PLAIT_ERR_NOT_FOUND)
        Py_RETURN_NONE;
    if (status)
        return raise_last_error(status);
    return Py_BuildValue("NsiOOIKKK", decode(rail.name), rail.remote_address, (int)rail.state,
                         as_bool(rail.spare), as_bool(rail.verified), rail.channels,
                         (unsigned long long)rail.bytes, (unsigned long long)rail.failures,
                         (unsigned long long)rail.resent_bytes);
}

static PyObject *peer_pair(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    uint64_t index = 0;
    plait_peer *peer = parse_with_index(arguments, &index);
    if (!peer)
        return NULL;
    plait_pair_info pair = PLAIT_INIT(plait_pair_info);
    plait_status status = plait_peer_pair(peer, index, &pair);
    if (status == PLAIT_ERR_NOT_FOUND)
        Py_RETURN_NONE;
    if (status)
        return raise_last_error(status);
    return Py_BuildValue("NssiOiIKN", decode(pair.nic), pair.local_address, pair.remote_address,
                         (int)pair.state, as_bool(pair.spare), pair.rail, pair.mtu,
                         (unsigned long long)pair.round_trip_ns, decode(pair.failure));
}

PyMethodDef peer_functions[] = {
    {"connect_address", connect_address, METH_VARARGS, NULL},
    {"connect_metadata", connect_metadata, METH_VARARGS, NULL},
    {"connect_back", connect_back, METH_VARARGS, NULL},
    {"peer_refresh", peer_refresh, METH_VARARGS, NULL},
    {"peer_update", peer_update, METH_VARARGS, NULL},
    {"peer_name", peer_name, METH_O, NULL},
    {"peer_region", peer_region, METH_VARARGS, NULL},
    {"peer_region_at", peer_region_at, METH_VARARGS, NULL},
    {"peer_import", peer_import, METH_VARARGS, NULL},
    {"peer_rail", peer_rail, METH_VARARGS, NULL},
    {"peer_pair", peer_pair, METH_VARARGS, NULL},
    {0},
};
