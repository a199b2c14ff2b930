/* An intrusive, circular, doubly linked list. A node that is in no list points to itself. */
#ifndef PLAIT_BASE_LIST_H
#define PLAIT_BASE_LIST_H

#include "base/util.h"

struct list {
    struct list *previous, *next;
};

static inline void list_init(struct list *list)
{
    list->previous = list->next = list;
}

static inline bool list_empty(const struct list *list)
{
    return list->next == list;
}

static inline bool list_linked(const struct list *node)
{
    return node->next != node;
}

static inline void list_prepend(struct list *list, struct list *node)
{
    node->previous = list;
    node->next = list->next;
    list->next->previous = node;
    list->next = node;
}

static inline void list_append(struct list *list, struct list *node)
{
    list_prepend(list->previous, node);
}

/* Harmless on a node that is in no list. */
static inline void list_remove(struct list *node)
{
    node->previous->next = node->next;
    node->next->previous = node->previous;
    list_init(node);
}

/* Moves every node of `from` to the end of `to`. */
static inline void list_move_all(struct list *to, struct list *from)
{
    if (list_empty(from))
        return;
    from->next->previous = to->previous;
    to->previous->next = from->next;
    from->previous->next = to;
    to->previous = from->previous;
    list_init(from);
}

static inline void *list_owner(const struct list *list, struct list *node, size_t offset)
{
    return node == list ? NULL : (char *)node - offset;
}

static inline void *list_pop_owner(struct list *list, size_t offset)
{
    struct list *node = list->next;
    if (node == list)
        return NULL;
    list->next = node->next;
    node->next->previous = list;
    list_init(node);
    return (char *)node - offset;
}

/* Each yields NULL for an empty list. */
#define list_first(list, type, member)                                                             \
    ((type *)list_owner(list, (list)->next, offsetof(type, member)))
#define list_last(list, type, member)                                                              \
    ((type *)list_owner(list, (list)->previous, offsetof(type, member)))
#define list_pop(list, type, member) ((type *)list_pop_owner(list, offsetof(type, member)))

/* The body may remove `item`, but no other node. */
// NOLINTBEGIN(bugprone-macro-parentheses): `type` and `item` form a declaration
#define list_for_each(item, list, type, member)                                                    \
    for (type *item = list_first(list, type, member), *item##_next;                                \
         item && (item##_next = list_owner(list, item->member.next, offsetof(type, member)), 1);   \
         item = item##_next)
// NOLINTEND(bugprone-macro-parentheses)

#endif
