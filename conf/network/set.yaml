# For any number of like items, in any order, beside other observations.
_target_: rlgrad.nets.Set
items: null            # the observation that has a row for each item. null: the only table.
item_mask: null        # the one that flags the rows which hold an item. null: found by its name.
picks_items: true      # a discrete action with one value for each row picks that row's item
item_hidden: [32, 32]  # the layers that read each item
hidden: [64, 64]       # the width of each fully connected layer after those
activation: relu       # of the latter; or tanh, elu, sigmoid
action_std: auto
