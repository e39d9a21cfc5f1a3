#include "batching/heap.h"

static bool is_less(const bd_heap_key *a, const bd_heap_key *b)
{
    if (a->rank != b->rank)
        return a->rank < b->rank;
    return a->value != b->value ? a->value < b->value : a->order < b->order;
}

/* Joins two trees, either of which may be NULL. */
static bd_heap_node *meld(bd_heap_node *a, bd_heap_node *b)
{
    if (!a || !b)
        return a ? a : b;
    bd_heap_node *root = is_less(&b->key, &a->key) ? b : a, *other = root == a ? b : a;
    other->prev = root;
    other->next = root->child;
    if (root->child)
        root->child->prev = other;
    root->child = other;
    return root;
}

/* Takes the first tree off a list of siblings. */
static bd_heap_node *pop(bd_heap_node **list)
{
    bd_heap_node *first = *list;
    if (first) {
        *list = first->next;
        first->next = first->prev = NULL;
    }
    return first;
}

/* In pairs from the front, and then those from the back. */
static bd_heap_node *meld_siblings(bd_heap_node *list)
{
    bd_heap_node *pairs = NULL, *root = NULL;
    while (list) {
        bd_heap_node *first = pop(&list), *pair = meld(first, pop(&list));
        pair->next = pairs;
        pairs = pair;
    }
    while (pairs)
        root = meld(root, pop(&pairs));
    return root;
}

void bd_heap_remove(bd_heap *heap, bd_heap_node *node)
{
    if (!bd_heap_has(heap, node))
        return;
    if (node->prev)
        *(node->prev->child == node ? &node->prev->child : &node->prev->next) = node->next;
    else
        heap->first = NULL;
    if (node->next)
        node->next->prev = node->prev;
    heap->first = meld(heap->first, meld_siblings(node->child));
    node->child = node->next = node->prev = NULL;
    heap->count--;
}

void bd_heap_set(bd_heap *heap, bd_heap_node *node, bd_heap_key key)
{
    if (heap->first == node && (!node->child || !is_less(&node->key, &key))) {
        node->key = key;
        return;
    }
    bd_heap_remove(heap, node);
    node->key = key;
    heap->first = meld(heap->first, node);
    heap->count++;
}
