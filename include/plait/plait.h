/* Plait moves GPU and host memory between processes and machines over every NIC they have.
 *
 * Every function may be called from any thread. A handle may be used by many threads at once, but
 * not during or after the call that frees it. Handles may be freed in any order, and freeing NULL
 * does nothing. In the child of a fork, inherited handles fail with PLAIT_ERR_FORKED and freeing
 * them does nothing.
 *
 * A call that fails leaves its outputs unset and its cause in plait_last_error().
 *
 * Later releases only add: functions, statuses, other constants, and fields at the end of a struct
 * that starts with `struct_size` or that only the library makes. Start the first kind with
 * PLAIT_INIT, whether a call reads it or fills it in. Zero is the default of every other field. */
#ifndef PLAIT_PLAIT_H
#define PLAIT_PLAIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PLAIT_API __attribute__((visibility("default")))

#define PLAIT_VERSION "0.2.0"

/* Zeroes a struct, and sets its `struct_size` and any fields named. C++ can name them from C++20.
 *
 *     plait_agent_options options = PLAIT_INIT(plait_agent_options, .name = "decode");
 *     plait_region_info info = PLAIT_INIT(plait_region_info);
 */
#define PLAIT_INIT(...) PLAIT_INIT_(__VA_ARGS__, )

/* Names that end in an underscore are not part of the API. */
#ifdef __cplusplus
extern "C++" template <typename Struct> Struct plait_sized_(Struct value)
{
    value.struct_size = sizeof value;
    return value;
}
#define PLAIT_INIT_(type, ...) plait_sized_(type{__VA_ARGS__})
#else
#define PLAIT_INIT_(type, ...)                                                                     \
    {                                                                                              \
        .struct_size = sizeof(type), __VA_ARGS__                                                   \
    }
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* As a timeout: wait for as long as it takes. */
#define PLAIT_FOREVER (-1)

#define PLAIT_MAX_NAME 255                /* bytes in the name of an agent or a region */
#define PLAIT_MAX_HOST 64                 /* bytes in a host name */
#define PLAIT_MAX_NOTIFICATION (1U << 20) /* bytes in one notification */
#define PLAIT_MAX_RAILS 32                /* rails to one peer */
#define PLAIT_ADDRESS_SIZE 128            /* bytes in a stream's address or a return address */
#define PLAIT_QUEUE_COUNT 4               /* queues of notifications in an agent */

typedef struct plait_agent plait_agent;
typedef struct plait_peer plait_peer;
typedef struct plait_region plait_region;
typedef struct plait_grant plait_grant;
typedef struct plait_pieces plait_pieces;
typedef struct plait_transfer plait_transfer;
typedef struct plait_stream plait_stream;

/* ---- Status ---- */

typedef enum plait_status {
    PLAIT_OK = 0,
    PLAIT_PENDING = 1,          /* the wait ended first; nothing failed */
    PLAIT_ERR_INVALID = -1,     /* a bad argument or setting */
    PLAIT_ERR_RANGE = -2,       /* a piece lies outside its region */
    PLAIT_ERR_ACCESS = -3,      /* the region's rights forbid the operation */
    PLAIT_ERR_NOT_FOUND = -4,   /* no such region or rail */
    PLAIT_ERR_STALE = -5,       /* the peer restarted, or the region was closed or revoked */
    PLAIT_ERR_UNREACHABLE = -6, /* no rail reaches the peer */
    PLAIT_ERR_TIMEOUT = -7,     /* the transfer's deadline passed */
    PLAIT_ERR_CANCELLED = -8,   /* cancelled, or its peer or agent was closed */
    PLAIT_ERR_UNCONFIRMED = -9, /* the peer could not be asked: its memory may still be written,
                                   and the notification may have arrived */
    PLAIT_ERR_BUSY = -10,       /* the peer has no room now: its notification queue, say */
    PLAIT_ERR_LIMIT = -11,      /* larger than a stated limit */
    PLAIT_ERR_AUTH = -12,       /* the peer did not let us in, or is not who it should be */
    PLAIT_ERR_PROTOCOL = -13,   /* damaged metadata, or not a Plait peer of this version */
    PLAIT_ERR_DEVICE = -14,     /* CUDA is missing or failed, here or at the peer */
    PLAIT_ERR_NO_MEMORY = -15,
    PLAIT_ERR_SYSTEM = -16, /* the operating system refused: a port in use, say */
    PLAIT_ERR_FORKED = -17, /* the handle belongs to the parent process */
} plait_status;

typedef enum plait_advice {
    PLAIT_ADVICE_NONE = 0,    /* not an error */
    PLAIT_ADVICE_RETRY = 1,   /* the same call may work later */
    PLAIT_ADVICE_REFRESH = 2, /* load the peer's metadata again first */
    PLAIT_ADVICE_GIVE_UP = 3, /* the call, the settings or the machine must change */
} plait_advice;

/* The version of the loaded library. */
PLAIT_API const char *plait_version(void);
/* One word, such as "unconfirmed". */
PLAIT_API const char *plait_status_name(plait_status status);
/* What to do about a status, even one that the caller does not know. */
PLAIT_API plait_advice plait_status_advice(plait_status status);
/* Why this thread's latest failing call failed. Valid until its next call. */
PLAIT_API const char *plait_last_error(void);

/* ---- Settings ---- */

typedef struct plait_setting {
    const char *name;          /* "channels"; in the environment, PLAIT_CHANNELS */
    const char *default_value; /* empty when there is none */
    const char *help;
} plait_setting;

/* The settings in turn, then NULL. */
PLAIT_API const plait_setting *plait_setting_at(size_t index);
/* Reads a size as settings do: "4096", "64M", "64 MiB", "1.5GB". K, M, G and T, alone or with
 * "iB", count in 1024s; with "B", in 1000s. */
PLAIT_API plait_status plait_parse_size(const char *text, uint64_t *bytes);
/* How many CPUs the calling thread's process can keep busy, at least 1: those that the thread may
 * run on, or its container's CPU quota rounded up if that is less. "workers=auto" follows it. */
PLAIT_API unsigned plait_cpu_count(void);

/* ---- Agents ---- */

typedef enum plait_log_level {
    PLAIT_LOG_ERROR = 1,
    PLAIT_LOG_WARN = 2,
    PLAIT_LOG_INFO = 3,
    PLAIT_LOG_DEBUG = 4,
} plait_log_level;

/* Called from any thread with one line of printable text. It must not call Plait. */
typedef void plait_log_fn(void *context, plait_log_level level, const char *line);

typedef struct plait_agent_options {
    size_t struct_size;
    /* A label for logs and notifications; it need not be unique. Default: the host's name. */
    const char *name;
    /* Serves the agent's metadata at this address, which is also its data port: "127.0.0.1:0",
     * "[::1]:8888", or ":8888" for every NIC. Beyond loopback it needs the setting `secret` or
     * `open`. Default: no listener, and a free data port on every NIC. */
    const char *listen;
    /* "name=value" strings, ended by NULL. They override the environment. */
    const char *const *settings;
    /* Default: standard error. */
    plait_log_fn *log;
    void *log_context;
} plait_agent_options;

/* `options` may be NULL. */
PLAIT_API plait_status plait_agent_create(const plait_agent_options *options, plait_agent **agent);
/* Ends the agent's transfers, deregisters its regions and stops its threads. It waits for GPU work
 * already submitted, never for a peer. Its other handles must still be freed. */
PLAIT_API void plait_agent_destroy(plait_agent *agent);
/* Lives as long as the agent. */
PLAIT_API const char *plait_agent_name(const plait_agent *agent);
/* Its one port, for data and for the listener if it has one. */
PLAIT_API uint16_t plait_agent_port(const plait_agent *agent);
/* What a peer needs to reach this agent and its regions as they are now. Whoever holds these bytes
 * may connect. Free them with plait_free(). */
PLAIT_API plait_status plait_agent_metadata(plait_agent *agent, void **bytes, size_t *size);
/* The same in NIXL's format. NIXL finds in it the backend ucx and the regions opened to that;
 * Plait finds everything. */
PLAIT_API plait_status plait_agent_nixl_metadata(plait_agent *agent, void **bytes, size_t *size);
PLAIT_API void plait_free(void *bytes);
/* Gives the metadata to others, who then find the agent as "name://NAME". `where` is "etcd", whose
 * entry is kept current from then on, even if this call times out, or a listener of NIXL's
 * protocol, "nixl://HOST:PORT". Whoever can read it there may connect. The timeout cannot be 0. */
PLAIT_API plait_status plait_agent_publish(plait_agent *agent, const char *where,
                                           int64_t timeout_ms);
/* Deletes the entry in etcd and tells those who got the metadata by NIXL's protocol, which
 * invalidates the peers that they made from it. It revokes nothing. Destroying an agent does this
 * too, and waits at most a second for etcd. */
PLAIT_API plait_status plait_agent_withdraw(plait_agent *agent, int64_t timeout_ms);
/* The agents that have an entry in etcd and whose names start with `prefix`, in strcmp()'s order.
 * One that is published throughout the call is listed. Free `*names` alone, with plait_free(). The
 * timeout cannot be 0. */
PLAIT_API plait_status plait_agent_names(plait_agent *agent, const char *prefix, int64_t timeout_ms,
                                         char ***names, size_t *count);

/* ---- Backends ---- */

/* What a backend can do and promise, as bits. */
enum {
    PLAIT_CAN_CUDA = 1 << 0,     /* moves GPU memory, where there is a GPU */
    PLAIT_CAN_PROTECT = 1 << 1,  /* the target checks keys, rights and bounds, and can revoke */
    PLAIT_CAN_FAILOVER = 1 << 2, /* a transfer outlives the loss of a rail */
    PLAIT_CAN_NIXL = 1 << 3,     /* the peer may be a NIXL agent */
};

typedef struct plait_backend_info {
    size_t struct_size;
    uint32_t capabilities; /* PLAIT_CAN_ bits */
    char version[64];      /* of the library that it loaded, or Plait's */
} plait_backend_info;

/* Loads "tcp", "nccl-net" or "ucx" as an agent with these `settings` would, which may be NULL. It
 * fails, with the cause, if the backend cannot be used on this host. */
PLAIT_API plait_status plait_backend_describe(const char *name, const char *const *settings,
                                              plait_backend_info *info);

/* ---- Regions ---- */

typedef enum plait_memory {
    PLAIT_MEMORY_HOST = 0,
    PLAIT_MEMORY_CUDA = 1,
} plait_memory;

/* What peers may do, an agent that connects to itself included. A transfer's local side needs no
 * rights. */
typedef enum plait_access {
    PLAIT_ACCESS_READ_WRITE = 0,
    PLAIT_ACCESS_READ = 1,
    PLAIT_ACCESS_WRITE = 2,
    PLAIT_ACCESS_NONE = 3, /* left out of the metadata; peers reach it through grants alone */
} plait_access;

enum {
    /* The metadata lists the region in its place, but with no key and PLAIT_ACCESS_NONE. Only those
     * who get it from plait_region_export() have its `access`. */
    PLAIT_REGION_EXPORT_ONLY = 1 << 0,
    /* A peer's handle names this range of addresses, not this registration. It reaches whatever is
     * registered in the range with this flag when the bytes move, with that region's rights, and
     * nothing outside it. The same range always exports as the same bytes. */
    PLAIT_REGION_BY_ADDRESS = 1 << 1,
};

typedef struct plait_region_options {
    size_t struct_size;
    const char *name; /* optional; unique among the agent's regions */
    plait_memory memory;
    plait_access access;
    /* Lets the backend ucx use the region, on either side of a transfer. UCX checks neither rights
     * nor bounds for the owner, and cannot take a key back. */
    bool ucx;
    uint64_t flags; /* PLAIT_REGION_ bits */
} plait_region_options;

typedef struct plait_region_info {
    size_t struct_size;
    const char *name; /* empty when it has none; lives as long as the handle */
    uint64_t address; /* in the owner's process */
    uint64_t size;
    plait_memory memory;
    int device; /* the GPU's number in the owner's process, or -1 */
    plait_access access;
    bool remote;
} plait_region_info;

/* Regions may overlap. The first region on a GPU sets up that GPU's staging, which takes a moment.
 * An empty region may have any address, counts as host memory, and goes in a list with any other.
 * `options` may be NULL. */
PLAIT_API plait_status plait_register(plait_agent *agent, void *address, uint64_t size,
                                      const plait_region_options *options, plait_region **region);
/* Frees the handle. A local region is deregistered and its grants are revoked: once this returns,
 * nothing touches the memory through them, and transfers that still needed it fail as stale. It
 * waits for GPU work already submitted, never for a peer. */
PLAIT_API void plait_region_close(plait_region *region);
PLAIT_API plait_status plait_region_describe(const plait_region *region, plait_region_info *info);
/* One local region as bytes for plait_peer_import(). Free them with plait_free(). */
PLAIT_API plait_status plait_region_export(plait_region *region, void **bytes, size_t *size);

/* A fresh key to some local regions of one agent, which can be revoked while they stay registered.
 * `access` need not be within the regions' own. */
PLAIT_API plait_status plait_grant_create(plait_region *const *regions, size_t count,
                                          plait_access access, plait_grant **grant);
/* The grant as bytes for plait_peer_import(). Free them with plait_free(). */
PLAIT_API plait_status plait_grant_export(plait_grant *grant, void **bytes, size_t *size);
/* Frees the grant. Once this returns, nothing touches the memory through it. It waits for GPU work
 * already submitted, never for a peer. */
PLAIT_API void plait_grant_revoke(plait_grant *grant);

/* ---- Peers ---- */

/* Fetches metadata from the listener at "HOST", "HOST:PORT" or "[::1]:PORT" (port 8888 by default).
 * "nixl://HOST:PORT" asks in NIXL's protocol, and "name://NAME" finds an agent that has published
 * itself in etcd or to this one; such a peer is invalidated when its agent withdraws.
 * A peer that has not started yet is tried again until the timeout, which cannot be 0. */
PLAIT_API plait_status plait_connect(plait_agent *agent, const char *address, int64_t timeout_ms,
                                     plait_peer **peer);
/* Takes metadata in Plait's format or NIXL's, the agent's own too. It does not wait: the link comes
 * up in the background, and a failure to reach the peer shows in its transfers. */
PLAIT_API plait_status plait_connect_metadata(plait_agent *agent, const void *bytes, size_t size,
                                              plait_peer **peer);
/* Fetches the peer's current metadata. A peer that was reached with plait_connect() is followed
 * across a restart; handles to the old process's regions then fail as stale. */
PLAIT_API plait_status plait_peer_refresh(plait_peer *peer, int64_t timeout_ms);
/* The same, with metadata that came some other way. */
PLAIT_API plait_status plait_peer_update(plait_peer *peer, const void *bytes, size_t size);
/* Makes this thread's calls of plait_connect(), plait_peer_refresh(), plait_agent_publish() and
 * plait_agent_withdraw() ask `check` about every 50 ms while they wait. Once it returns true, which
 * it must keep doing, they end as cancelled. It must be quick and not call Plait. NULL removes it.
 */
typedef bool plait_interrupt_fn(void *context);
PLAIT_API plait_status plait_thread_set_interrupt(plait_interrupt_fn *check, void *context);
/* Forgets the peer's metadata, closes its link and ends its transfers, for which it waits on GPU
 * work already submitted but never on the peer. Its region handles fail as stale for good, and the
 * peer does until it is refreshed or updated. Every caller waits, however many there are. */
PLAIT_API void plait_peer_invalidate(plait_peer *peer);
/* Invalidates the peer and frees the handle. */
PLAIT_API void plait_peer_close(plait_peer *peer);
/* Lives as long as the handle. */
PLAIT_API const char *plait_peer_name(plait_peer *peer);

/* A handle to a region in the peer's metadata. Free it with plait_region_close(). */
PLAIT_API plait_status plait_peer_region(plait_peer *peer, const char *name, plait_region **region);
/* The same by position, in the order of registration; PLAIT_ERR_NOT_FOUND after the last. */
PLAIT_API plait_status plait_peer_region_at(plait_peer *peer, size_t index, plait_region **region);
/* Handles to the regions of an exported region or grant, in its order. `*count` holds the room in
 * `regions` and becomes the number exported; with too little room the call fails with
 * PLAIT_ERR_LIMIT and sets `*count` alone. */
PLAIT_API plait_status plait_peer_import(plait_peer *peer, const void *bytes, size_t size,
                                         plait_region **regions, size_t *count);

typedef enum plait_rail_state {
    PLAIT_RAIL_UNTRIED = 0,
    PLAIT_RAIL_UP = 1,
    PLAIT_RAIL_DOWN = 2,
} plait_rail_state;

typedef struct plait_rail_info {
    size_t struct_size;
    char name[64];           /* the local NIC, or the peer's address where the kernel chooses */
    char remote_address[64]; /* "10.0.1.2:8888" */
    plait_rail_state state;
    bool spare;        /* used only while no other rail works, or replaced by a better one */
    bool verified;     /* both ends use the NICs named, with no relay between them */
    uint32_t channels; /* open now */
    uint64_t bytes;    /* payload placed, in both directions */
    uint64_t failures; /* channels lost to errors or silence */
    uint64_t resent_bytes;
} plait_rail_info;

/* The rails to a peer in turn; PLAIT_ERR_NOT_FOUND after the last. */
PLAIT_API plait_status plait_peer_rail(plait_peer *peer, size_t index, plait_rail_info *info);

typedef enum plait_pair_state {
    PLAIT_PAIR_UNTRIED = 0,
    PLAIT_PAIR_TRYING = 1,
    PLAIT_PAIR_WORKS = 2,
    PLAIT_PAIR_FAILED = 3,
} plait_pair_state;

/* One of this host's addresses and one of the peer's. The rails are the best pairs that work. */
typedef struct plait_pair_info {
    size_t struct_size;
    char nic[64], local_address[64]; /* empty where the kernel chooses */
    char remote_address[64];
    plait_pair_state state;
    bool spare;             /* tried only when no other pair works */
    int32_t rail;           /* its index for plait_peer_rail() while it is one, or -1 */
    uint32_t mtu;           /* of the path, as TCP knows it; 0 until it has answered */
    uint64_t round_trip_ns; /* the least that TCP has seen; likewise */
    char failure[128];      /* the latest, or empty */
} plait_pair_info;

/* The pairs in turn, the most promising first; PLAIT_ERR_NOT_FOUND after the last. The list changes
 * with either host's addresses. Pairs are tried only as far as the rails need. */
PLAIT_API plait_status plait_peer_pair(plait_peer *peer, size_t index, plait_pair_info *info);

/* ---- Pieces ----
 *
 * A list is an ordered sequence of entries, each a range or a strided run. Its regions are all of
 * one agent or one peer, and all in host memory or all on one GPU. It is checked against them when
 * it is made, copies what it is given, never changes, and can serve any number of transfers. */

typedef struct plait_range {
    plait_region *region;
    uint64_t offset;
    uint64_t length;
} plait_range;

/* `count` pieces of `length` bytes, each starting `stride` bytes after the one before. */
typedef struct plait_run {
    plait_region *region;
    uint64_t offset;
    uint64_t length;
    uint64_t stride;
    uint64_t count;
} plait_run;

/* Block i of a region starts at byte i * size. By default a block moves whole. With `length` set,
 * only `count` pieces of it do, the first at `offset` and each `stride` after the one before: the
 * heads of one tensor-parallel rank, say. */
typedef struct plait_block_shape {
    uint64_t size;
    uint64_t offset;
    uint64_t length;
    uint64_t stride;
    uint64_t count; /* 0 means 1 */
} plait_block_shape;

/* These two make one entry of each element. */
PLAIT_API plait_status plait_pieces_ranges(const plait_range *ranges, size_t count,
                                           plait_pieces **pieces);
PLAIT_API plait_status plait_pieces_runs(const plait_run *runs, size_t count,
                                         plait_pieces **pieces);
/* The blocks `indices` of the first region, then the same blocks of the next, and so on. */
PLAIT_API plait_status plait_pieces_blocks(plait_region *const *regions, size_t region_count,
                                           const plait_block_shape *shape, const uint32_t *indices,
                                           size_t count, plait_pieces **pieces);
/* The entries `indices` of a list prepared earlier. */
PLAIT_API plait_status plait_pieces_select(plait_pieces *from, const uint32_t *indices,
                                           size_t count, plait_pieces **pieces);
/* The entries of the first list, then those of the next, and so on. It takes time and memory for
 * each entry, of a list of blocks too. */
PLAIT_API plait_status plait_pieces_join(plait_pieces *const *lists, size_t count,
                                         plait_pieces **pieces);
/* The total of the pieces' lengths. */
PLAIT_API uint64_t plait_pieces_bytes(const plait_pieces *pieces);
/* Transfers and selections that use the list keep it alive. */
PLAIT_API void plait_pieces_release(plait_pieces *pieces);

/* ---- Transfers ---- */

typedef struct plait_transfer_options {
    size_t struct_size;
    /* Unless NULL, these bytes reach the peer's queue after the last byte is placed. Copied. */
    const void *notification;
    size_t notification_size;
    /* A deadline, counted from the post. Default: none; the setting `peer_timeout` still ends a
     * transfer whose peer has gone silent. */
    int64_t timeout_ms;
    /* Starts only after the work now queued on `cuda_stream`, a CUstream or cudaStream_t. NULL is
     * the default stream. */
    bool after_stream;
    void *cuda_stream;
    /* Forces "tcp", "nccl-net" or "ucx". Default: the first in the setting `backends` that the peer
     * and both lists have. */
    const char *backend;
} plait_transfer_options;

/* Posting never waits for the network or the GPU. The two lists need equal totals, not equal
 * pieces. To post again, call again with the same lists. `options` may be NULL, and so may
 * `transfer` if the outcome is of no interest. After a failure the destination's contents are
 * undefined. */
PLAIT_API plait_status plait_write(plait_peer *peer, plait_pieces *local, plait_pieces *remote,
                                   const plait_transfer_options *options,
                                   plait_transfer **transfer);
PLAIT_API plait_status plait_read(plait_peer *peer, plait_pieces *local, plait_pieces *remote,
                                  const plait_transfer_options *options, plait_transfer **transfer);
/* A notification alone. Those to one peer arrive in the order posted. */
PLAIT_API plait_status plait_notify(plait_peer *peer, const void *message, size_t size,
                                    plait_transfer **transfer);
/* Succeeds if the peer answers, and no reply of its was lost since the last ping. Not with UCX. */
PLAIT_API plait_status plait_ping(plait_peer *peer, plait_transfer **transfer);

/* The transfer's outcome, or PLAIT_PENDING if it still runs after the timeout; 0 polls. */
PLAIT_API plait_status plait_transfer_wait(plait_transfer *transfer, int64_t timeout_ms);
/* A descriptor that is readable once the transfer has ended. It belongs to the transfer: poll it,
 * but do not read or close it. */
PLAIT_API plait_status plait_transfer_fd(plait_transfer *transfer, int *fd);
/* Asks the transfer to stop, and returns at once. Wait for its end before reusing its memory; it
 * may still succeed. */
PLAIT_API void plait_transfer_cancel(plait_transfer *transfer);
/* Frees the handle. A running transfer goes on. */
PLAIT_API void plait_transfer_release(plait_transfer *transfer);

/* The ways in which one side's bytes passed between its memory and the network, as bits. */
enum {
    PLAIT_PATH_DIRECT = 1 << 0,       /* host memory, straight to or from the socket */
    PLAIT_PATH_PACKED = 1 << 1,       /* host memory, small pieces copied through a buffer */
    PLAIT_PATH_COPY_ENGINE = 1 << 2,  /* GPU memory, large pieces copied through pinned memory */
    PLAIT_PATH_KERNEL = 1 << 3,       /* GPU memory, small pieces gathered or scattered first */
    PLAIT_PATH_PLAIN_COPIES = 1 << 4, /* GPU memory, a copy for each small piece: the slow path */
    PLAIT_PATH_LENT = 1 << 5,         /* pinned pages lent to the socket instead of copied */
    PLAIT_PATH_GPU_DIRECT = 1 << 6,   /* GPU memory, to or from the NIC with no host copy */
    PLAIT_PATH_DETOUR = 1 << 7, /* through the host, past a plugin that works on a GPU: slow */
    /* To or from a peer on this host. Both sides of a transfer have these. */
    PLAIT_PATH_SHARED_HOST = 1 << 8, /* through shared host memory */
    PLAIT_PATH_SHARED_GPU = 1 << 9,  /* through shared GPU memory */
    PLAIT_PATH_MAPPED = 1 << 10,     /* copied once, from the source's own GPU memory */
};

typedef struct plait_transfer_info {
    size_t struct_size;
    const char *backend; /* "tcp", "nccl-net" or "ucx" */
    uint64_t bytes;
    uint64_t placed_bytes;
    uint64_t duration_ns; /* from the post to the end, or to now */
    uint32_t rails;       /* bit i: rail i of plait_peer_rail() carried some of it */
    uint32_t local_path;  /* PLAIT_PATH_ bits */
    uint32_t remote_path;
    const char *slow_reason; /* why a slow path was taken, or NULL; lives as long as the handle */
    bool peer_gone;      /* it failed, and the peer's port is closed or another process has it */
    uint64_t wire_bytes; /* what the placed bytes took on the wire, after compression */
    bool encrypted; /* all its payload; not with encrypt=false, UCX, a plugin or shared memory */
} plait_transfer_info;

/* How the transfer went, or how it is going. */
PLAIT_API plait_status plait_transfer_describe(plait_transfer *transfer, plait_transfer_info *info);

/* ---- Streams ----
 *
 * A stream carries messages in host memory one way, and they meet receives in the order posted.
 * Streams between two agents share a link, so large messages use every rail and outlive the loss
 * of any but the last. No call here waits for the network.
 *
 * Sends and receives are transfers, and may end in any order. One that fails or is cancelled breaks
 * the stream: those that have not ended fail too, as do later ones. */

/* Makes the receiving end, and the address with which one sender can connect to it. Whoever holds
 * the address may connect to the agent. */
PLAIT_API plait_status plait_stream_listen(plait_agent *agent, uint8_t address[PLAIT_ADDRESS_SIZE],
                                           plait_stream **stream);
/* Makes the sending end. */
PLAIT_API plait_status plait_stream_connect(plait_agent *agent,
                                            const uint8_t address[PLAIT_ADDRESS_SIZE],
                                            plait_stream **stream);
/* PLAIT_PENDING until the ends have met, then PLAIT_OK, or why the stream broke. Messages and
 * receives may be posted before they meet. */
PLAIT_API plait_status plait_stream_status(plait_stream *stream);
/* Cancels what has not ended, waits until that has let go of its memory, and frees the handle.
 * Messages can still be received up to the first whose send did not succeed. */
PLAIT_API void plait_stream_close(plait_stream *stream);

/* It succeeds once the receiving agent has the message, which may be before its receive is posted.
 * The size may be 0. */
PLAIT_API plait_status plait_send(plait_stream *stream, const void *message, size_t size,
                                  plait_transfer **transfer);
/* Takes the next message, whose size is then `bytes` in plait_transfer_describe(). A larger one
 * than `capacity` fails with PLAIT_ERR_RANGE. */
PLAIT_API plait_status plait_receive(plait_stream *stream, void *buffer, size_t capacity,
                                     plait_transfer **transfer);

/* ---- Notifications ---- */

typedef struct plait_notification {
    const char *sender; /* the sending agent's name */
    const void *message;
    size_t size;
    /* PLAIT_ADDRESS_SIZE bytes for plait_connect_back(), or NULL if it came through UCX. */
    const uint8_t *return_address;
} plait_notification;

/* Takes the oldest notification, or returns PLAIT_PENDING if none came within the timeout. */
PLAIT_API plait_status plait_notification_take(plait_agent *agent, int64_t timeout_ms,
                                               plait_notification **notification);
PLAIT_API void plait_notification_free(plait_notification *notification);
/* A descriptor that is readable while notifications wait. It belongs to the agent: poll it, but do
 * not read or close it. */
PLAIT_API plait_status plait_notification_fd(plait_agent *agent, int *fd);
/* A peer for a notification's sender, which needs no listener. It does not wait, as
 * plait_connect_metadata(). The peer takes notifications, and transfers on the regions that it
 * exports; it lists none, and cannot be refreshed. Equal addresses are of one agent. */
PLAIT_API plait_status plait_connect_back(plait_agent *agent, const char *sender,
                                          const uint8_t return_address[PLAIT_ADDRESS_SIZE],
                                          plait_peer **peer);
/* The one that this agent's notifications carry now, to pass on by other means. */
PLAIT_API plait_status plait_agent_return_address(plait_agent *agent,
                                                  uint8_t return_address[PLAIT_ADDRESS_SIZE]);

/* The calls above, and plait_notify(), use queue 0. The others let a library that shares the agent
 * send messages that the program never sees; the Python package reserves them. Each has its own
 * limit. UCX has only queue 0. */
PLAIT_API plait_status plait_queue_notify(plait_peer *peer, unsigned queue, const void *message,
                                          size_t size, plait_transfer **transfer);
PLAIT_API plait_status plait_queue_take(plait_agent *agent, unsigned queue, int64_t timeout_ms,
                                        plait_notification **notification);
PLAIT_API plait_status plait_queue_fd(plait_agent *agent, unsigned queue, int *fd);

/* ---- Deltas ----
 *
 * The byte work behind publishing weights. A snapshot is a packed copy in host memory of memory
 * that spans describe, with zeros between them, and is a whole number of slabs. A delta lists the
 * 16-bit values in which the memory differs from a snapshot. These calls need no agent, do their
 * work on the calling thread, and may run at once on different slabs. Only PLAIT_ERR_DEVICE can
 * leave memory partly written. */

#define PLAIT_SLAB_BYTES (128U << 10)

enum {
    PLAIT_SPAN_CAST = 1 << 0, /* float32 in memory and bfloat16 in the snapshot; only to be read */
};

/* `count` pieces, each `stride` bytes after the one before in memory. In the snapshot they have
 * `length` bytes each, and lie back to back from `offset`. */
typedef struct plait_span {
    uint64_t address;
    uint64_t offset;
    uint64_t length;
    int64_t stride;
    uint64_t count;
    uint64_t flags; /* PLAIT_SPAN_ bits */
} plait_span;

/* Of one slab. It finds accidents, not forgeries. */
typedef struct plait_digest {
    uint64_t words[2];
} plait_digest;

/* A change is a value's position in its slab, shifted left by 16, and its new bits. Those of the
 * i-th slab are changes[starts[i]] up to changes[starts[i + 1]], in ascending order. */
typedef struct plait_delta {
    const uint64_t *starts;
    const uint32_t *changes;
    uint64_t change_count;
} plait_delta;

/* 55 MiB of one GPU's memory, and a stream. It serves one call at a time. */
typedef struct plait_workspace plait_workspace;

/* `count` slabs, from the slab `first`. `snapshot`, `digests` and a delta begin with that one. */
typedef struct plait_slabs {
    size_t struct_size;
    const plait_span *spans; /* in the snapshot's order; they may go beyond these slabs */
    size_t span_count;
    uint64_t first, count;
    plait_workspace *workspace; /* of the GPU that the spans are on, or NULL for host memory */
    void *snapshot;
    plait_digest *digests;
    bool pinned; /* the snapshot is, so the GPU can copy it with no help from the CPU */
} plait_slabs;

/* It allocates GPU memory and loads the kernels, as registering does. */
PLAIT_API plait_status plait_workspace_create(int device, plait_workspace **workspace);
PLAIT_API void plait_workspace_destroy(plait_workspace *workspace);
/* Returns once the work now queued on a CUDA stream has ended. No other call waits for that. */
PLAIT_API plait_status plait_workspace_wait(plait_workspace *workspace, void *stream);
/* Pins a snapshot for every GPU. Unpinning may wait for the whole device. */
PLAIT_API plait_status plait_workspace_pin(plait_workspace *workspace, void *memory, size_t size);
PLAIT_API plait_status plait_workspace_unpin(plait_workspace *workspace, void *memory);

/* Sets the digests of the memory, and copies it into the snapshot unless that is NULL. */
PLAIT_API plait_status plait_snapshot_save(const plait_slabs *slabs);
/* Copies the snapshot into the memory. */
PLAIT_API plait_status plait_snapshot_load(const plait_slabs *slabs);
/* Sets the digests of the memory, and how many values of each slab differ from the snapshot. Free
 * their `*changes` with plait_free(). */
PLAIT_API plait_status plait_delta_find(const plait_slabs *slabs, uint32_t *counts,
                                        uint32_t **changes);
/* Writes the changes into the memory. Doing so twice does no harm. */
PLAIT_API plait_status plait_delta_apply(const plait_slabs *slabs, const plait_delta *delta);
/* Turns the digests, which are the snapshot's, into those that it would have with the delta. */
PLAIT_API plait_status plait_delta_predict(const plait_slabs *slabs, const plait_delta *delta);
/* For a part of the snapshot `source`, in which the spans' addresses are offsets: sets the part's
 * digests. With a `delta` for all of `source`, they are as after it, and the part's own delta is
 * given as by plait_delta_find(). The spans are checked against `source_slabs`. */
PLAIT_API plait_status plait_snapshot_cut(const plait_slabs *slabs, const void *source,
                                          uint64_t source_slabs, const plait_delta *delta,
                                          uint32_t *counts, uint32_t **changes);

/* ---- Monitoring ---- */

/* An agent's traffic with one peer process in one role since they met, on one rail or in all. */
typedef struct plait_counters {
    struct plait_counters *next;
    char peer[PLAIT_MAX_NAME + 1]; /* its name, made printable */
    uint32_t peer_id;              /* tells apart processes of one name */
    bool served;                   /* the peer posted these transfers, not this agent */
    char rail[64];                 /* empty for the whole, which comes just before its rails */
    plait_rail_state state;        /* PLAIT_RAIL_UNTRIED again once the link is gone */
    uint32_t channels;             /* open now */
    uint64_t sent_bytes, received_bytes;
    uint64_t bytes_per_s; /* both together, over about the last second */
    uint64_t failures;    /* channels lost, whose chunks failed over to others */
    /* These three are zero when served. For a rail the quantiles are of chunks, from sending to the
     * answer; for the whole, of transfers, from the post to success. */
    uint64_t resent_bytes;
    uint64_t p50_ns, p99_ns;
    /* For the whole alone. */
    uint64_t transfers, failed_transfers; /* that succeeded, and not; zero when served */
    uint64_t staging_waits;               /* times that a chunk waited for a staging slot */
    /* For a rail too: frames that arrived here changed, and were dropped with their channel. */
    uint64_t damaged_frames;
    /* For a rail too: what sent_bytes and received_bytes took on the wire, after compression. */
    uint64_t sent_wire_bytes, received_wire_bytes;
    /* For the whole alone: those that went without data, which failed_transfers leaves out. */
    uint64_t failed_notifications;
    char peer_host[PLAIT_MAX_HOST + 1]; /* the host name that it gave, made printable, or empty */
} plait_counters;

/* A snapshot, as a list: every peer that has a link, and the last 256 that had one. `*first` is
 * NULL if there are none. One plait_free() of it frees all. */
PLAIT_API plait_status plait_agent_counters(plait_agent *agent, plait_counters **first);

/* Describes this machine's NICs, GPUs, backends and kernel, and what to fix, as text or as a JSON
 * object. `settings` are as for an agent, or NULL. It changes nothing on the machine, but it loads
 * the backends into this process. `*faults` counts what would keep an agent from working. Free the
 * report with plait_free(). */
PLAIT_API plait_status plait_diagnose(const char *const *settings, bool json, char **report,
                                      size_t *faults);
/* The same, and the pairs of addresses to the agent at `address`, which is reached as by
 * plait_connect(). It takes a few seconds, in which it reads from one of that agent's regions as
 * fast as the rails go. A peer that cannot be reached is a fault in the report. */
PLAIT_API plait_status plait_diagnose_peer(const char *const *settings, const char *address,
                                           int64_t timeout_ms, bool json, char **report,
                                           size_t *faults);

#ifdef __cplusplus
}
#endif

#endif
