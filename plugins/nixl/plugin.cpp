/* The two symbols that NIXL looks for. */
#include "backend.h"
#include "layout.h"

#include <memory>

using namespace nixl_abi;
using namespace plait_nixl;

namespace
{

/* Never freed, since NIXL may destroy backends while the process exits. */
struct Host {
    explicit Host(const void *code) : nixl(code), table(nixl)
    {
        check_descriptors(nixl);
        check_enumerations(nixl);
    }

    const Installation nixl;
    VirtualTable table;
    std::mutex lock;
    bool engine_checked = false;
};

Host *host;

void check_host(const Creation &creation)
{
    check_creation(creation);
    std::lock_guard held(host->lock);
    if (!host->engine_checked)
        check_engine(host->nixl, host->table, creation);
    host->engine_checked = true;
}

Backend *create(const Creation *creation)
{
    if (Log().guard([&] { check_host(*creation); }) != Status::success)
        return nullptr;
    Backend *backend = nullptr;
    Log(*creation->parameters).guard([&] {
        std::unique_ptr<Backend> made(create_backend(*creation));
        host->table.install(made.get());
        backend = made.release();
    });
    return backend;
}

/* Programs pass these back when they create the backend, so real defaults would hide the
 * environment. */
Parameters empty_settings()
{
    Parameters settings;
    for (size_t i = 0; plait_setting_at(i); i++)
        settings.emplace(plait_setting_at(i)->name, "");
    return settings;
}

Plugin plugin = {1,
                 create,
                 [](Backend *backend) { delete backend; },
                 [] { return "PLAIT"; },
                 plait_version,
                 empty_settings,
                 memory_kinds,
                 {}};

} // namespace

extern "C" PLAIT_API Plugin *nixl_plugin_init()
{
    const void *caller = __builtin_return_address(0);
    /* NIXL holds a lock while it loads a plugin. */
    if (!host && Log().guard([&] { host = new Host(caller); }) != Status::success)
        return nullptr;
    return &plugin;
}

extern "C" PLAIT_API void nixl_plugin_fini()
{
}
