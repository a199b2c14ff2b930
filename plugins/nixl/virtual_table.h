/* NIXL adds and removes optional virtual functions anywhere in its backends' base class. So our
 * backend gets a table in NIXL's order, with NIXL's own default for each function new to us. */
#ifndef PLAIT_NIXL_VIRTUAL_TABLE_H
#define PLAIT_NIXL_VIRTUAL_TABLE_H

#include "installation.h"

namespace plait_nixl
{

class VirtualTable
{
  public:
    /* Throws a Failure if NIXL lacks a function of ours, or requires one that we lack. */
    explicit VirtualTable(const Installation &nixl);

    /* From here on only NIXL may make virtual calls on `backend`, apart from deleting it. The
     * table must outlive it. */
    void install(nixl_abi::Backend *backend);

    /* NIXL's function of this mangled name and arguments, from an engine of its own; else null. */
    void *function_of(const void *engine, std::string_view signature) const;

  private:
    struct Slot {
        std::string_view symbol;
        void *nixl_default;
        int ours; /* a position in nixl_abi::Backend's table, or -1 */
    };

    std::vector<Slot> slots; /* empty if NIXL's order is not known */
    std::once_flag filled;
    std::vector<void *> table;
};

} // namespace plait_nixl

#endif
