"""Games that play and record themselves: `doom`, and `arena`, whose bodies have true skeletons."""
