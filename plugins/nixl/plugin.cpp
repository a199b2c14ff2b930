/* The two symbols that NIXL looks for. */
#include "backend.h"
#include "failure.h"
#include "version.h"

using namespace nixl_abi;
using namespace plait_nixl;

namespace
{

Backend *create(const Creation *creation)
{
    Backend *backend = nullptr;
    Log(*creation->parameters).guard([&] { backend = create_backend(*creation); });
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
                 memory_kinds};

} // namespace

extern "C" PLAIT_API Plugin *nixl_plugin_init()
{
    return Log().guard(require_known_nixl) == Status::success ? &plugin : nullptr;
}

extern "C" PLAIT_API void nixl_plugin_fini()
{
}
