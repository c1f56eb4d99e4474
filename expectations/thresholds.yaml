# The defaults. Your own file, passed with --thresholds, needs only the keys that it changes.

preset: default             # paper: the paper's rules to the letter, with no correction of a lag

alignment:
  max_lag_ms: 45            # how much older than its tick a picture may be (the paper's value)
  max_lead_ms: 15           # how much newer (the paper's value)
  match_reward_ms: 100      # a sample is cut at a dropped frame; the paper's null takes the most pairs, and shifts pictures

filters:
  on_defect: trim           # cut a defect out; the paper's discard rejects its whole sample
  min_frames: 81            # the paper's value
  max_gap_periods: 1.5      # the paper's value
  max_extreme_frames: 15    # the paper's value
  max_overlap: 0.30         # the paper's value
  # The paper gives no value for the rest.
  min_luma: 20              # mean luma, 0 to 255
  max_luma: 235
  min_camera_distance: 3.0  # world units
  max_occluded_frames: 15
  max_jump: 10.0            # world units between two ticks
  # These are not in the paper, and null turns each rule off.
  max_still_seconds: 2      # a picture that hardly changes for this long is a menu, a pause or a loading screen
  max_still_change: 0.006   # the share of the picture that a spinner or a loading bar may change in 0.1 s
  min_cut_score: 3.8        # log-odds of a cut; lower finds more, and more false ones
  min_copy_seconds: 2       # footage that sessions share for this long is used once

# Levels at which a session's asset checks warn. They reject nothing.
checks:
  min_code_read_rate: 0.98
  min_match_rate: 0.95
  max_tick_gap_share: 0.01
  max_extreme_luma_share: 0.05
  max_neighbour_share: 0.05

bench:
  clips: 200                # half cooperative, half one-on-one (the paper's value)
  test_share: 0.1           # share of sessions held out of training
  seed: 0                   # chooses clips; it moves no session between splits
  pinned_splits: {}         # session name: train or test
  pinned_clips: []          # clip ids that the manifest must hold
  excluded_clips: []        # clip ids that it must not

# Samples in the released dataset's layout.
released:
  filter: false             # true: decode them and apply the filters above; false: keep them whole
  combat_distance: 30.0     # world units; where state.csv has no mode, a monster this near means combat

# What `wildworld export clips` writes. The first four are the paper's values.
clips:
  frames: 81
  fps: 16
  height: 544
  width: 960
  stride: null              # a sample's frames from one clip's start to the next; null: no overlap
  skeleton: visible         # with scaled depth, leave out hidden bones; all: draw every bone, as the paper does

# The settings of plug-ins' rules, under each one's name.
rules: {}
