"""Operations of many libraries, to be run alone and in chains through both loaders."""
